"""The setting that says what a picture's channels are. It loads no torch, so that a typo is reported at once."""

from __future__ import annotations

from typing import Dict, Literal, Mapping, Union, get_args

from pydantic import field_validator

from isaac_maskppo.utils.validation import Settings

Channels = Literal["rgb", "bgr", "rgba", "rgbd", "grey", "depth"]  # of one frame


class ChannelOptions(Settings):
    channels: Union[Channels, Dict[str, Channels], None] = None

    @field_validator("channels", mode="before")
    @classmethod
    def _any_spelling(cls, value: object) -> object:
        def spelled(word: object) -> str:
            found = str(word).lower().replace("-", "").replace("gray", "grey")
            if found not in get_args(Channels):
                raise ValueError(f"give one of {', '.join(get_args(Channels))}, or a dictionary of them by camera")
            return found

        if isinstance(value, Mapping):
            return {camera: spelled(word) for camera, word in value.items()}
        return None if value is None else spelled(value)
