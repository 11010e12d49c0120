import base64, io, json, numpy as np, onnxruntime, PIL.Image  # noqa: E401, I001

agent = onnxruntime.InferenceSession("agent.onnx")
pictures = json.loads(agent.get_modelmeta().custom_metadata_map["isaac_maskppo"])["target_pictures"]
inputs = {"target": np.array(PIL.Image.open(io.BytesIO(base64.b64decode(next(iter(pictures.values()))))))[None]}
inputs["hidden"] = inputs["cell"] = np.zeros((1, *agent.get_inputs()[-1].shape[1:]), np.float32)  # for each episode
for step in range(12):
    inputs["camera"] = np.zeros((1, 128, 128, 3), np.uint8)  # your RGB frame goes here
    action, value, policy_mask, *_, inputs["hidden"], inputs["cell"] = agent.run(None, inputs)
    print(step, action[0], value[0], policy_mask[0].max())
