"""Writes small datasets in LeRobot's layouts. tests/policies/test_lerobot.py compares with LeRobot's own reader."""

import json

import numpy as np
import pytest

FPS = 10


def write_dataset(root, episodes, version="v3.0", tasks=("Pick up the cube",), joints=None):
    """Each episode is a dictionary of arrays with a row for each frame. v3 gets two episodes in each file."""
    av, pyarrow = pytest.importorskip("av"), pytest.importorskip("pyarrow")
    from pyarrow import parquet

    for folder in ("meta/episodes/chunk-000", "data/chunk-000", "videos"):
        (root / folder).mkdir(parents=True)
    cameras = [name for name, array in episodes[0].items() if array.ndim == 4]
    each = 2 if version == "v3.0" else 1
    listed = []
    for file, first in enumerate(range(0, len(episodes), each)):
        parts = []
        for number, episode in list(enumerate(episodes))[first : first + each]:
            length = len(next(iter(episode.values())))
            start = sum(len(part["timestamp"]) for part in parts) / FPS
            counting = {"episode_index": [number] * length, "timestamp": np.arange(length) / FPS}
            parts.append({"task_index": [0] * length, **episode, **counting})
            where = {"chunk_index": 0, "file_index": file, "from_timestamp": start}
            videos = {f"videos/{name}/{key}": value for name in cameras for key, value in where.items()}
            stale = {"data/chunk_index": 0, "data/file_index": 0}  # as LeRobot's converter has left them
            listed.append({"episode_index": number, "length": length, **stale, **videos})
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        table = pyarrow.table({name: array.tolist() for name, array in joined.items() if name not in cameras})
        parquet.write_table(table, root / f"data/chunk-000/{file}.parquet", row_group_size=5)
        for name in cameras:
            with av.open(str(root / f"videos/{name}-{file}.mp4"), "w") as film:
                height, width = joined[name].shape[1:3]
                stream = film.add_stream("libx264", FPS, width=width, height=height, options={"g": "2", "crf": "5"})
                for frame in joined[name]:
                    film.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
                film.mux(stream.encode())
    if each == 2:
        parquet.write_table(pyarrow.Table.from_pylist(listed), root / "meta/episodes/chunk-000/file-000.parquet")
        texts = pyarrow.table({"task_index": range(len(tasks)), "__index_level_0__": tasks})
        parquet.write_table(texts, root / "meta/tasks.parquet")
    else:
        texts = [{"task_index": number, "task": text} for number, text in enumerate(tasks)]
        for name, rows in (("episodes", listed), ("tasks", texts)):
            (root / f"meta/{name}.jsonl").write_text("".join(f"{json.dumps(row)}\r\n" for row in rows))
    features = {name: {"dtype": "video" if name in cameras else "float32"} for name in joined}
    for name in {"action", "actions"} & set(features):
        features[name]["names"] = {"motors": joints}
    key = "file_index" if each == 2 else "episode_index"
    paths = {"data_path": f"data/chunk-000/{{{key}}}.parquet", "video_path": f"videos/{{video_key}}-{{{key}}}.mp4"}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000, **paths, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root
