"""Opens a folder of pictures as a recording. Their names say which camera, episode and moment each one shows."""

from __future__ import annotations

import collections
import re
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Match, NamedTuple, Sequence

import numpy as np

from isaac_maskppo.contracts.errors import UserError
from isaac_maskppo.contracts.observation import BARE
from isaac_maskppo.contracts.recording import Column, Store, Stream
from isaac_maskppo.utils.pictures import read_picture

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
RENAME = "Name them like episode_0_top_0001.png, where the episode and the camera may be left out."

YEAR = r"(?:19|20)\d\d"
YEAR_FIRST = re.compile(rf"(?<!\d)({YEAR})([-_.])(\d\d?)\2(\d\d?)(?!\d)")
YEAR_LAST = re.compile(rf"(?<!\d)(\d\d?)([-_.])(\d\d?)\2({YEAR})(?!\d)")
CLOCK = re.compile(
    rf"(?<!\d)(?:(?P<date>{YEAR}\d{{4}})(?:[ t_-]+| at ))?(?P<hour>\d\d?)(?P<mark>(?(date)[-:._]?|[-:.]))"
    r"(?P<minute>\d\d)(?P=mark)(?P<second>\d\d)(?P<fraction>[.,]\d+|[-_]\d{3,9})?(?!\d)(?:\s?(?P<half>[ap])m)?"
)
SECONDS_AND_NANOSECONDS = re.compile(r"(?<!\d)(\d{10})[-_](\d{3,9})(?!\d)")
NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d+)?(?:e[-+]\d+)?)")
NUMBERED_CAMERA = re.compile(r"((?:cam|camera|view|sensor)[-_ ]?\d{1,2})(?![\d.,])")
BEFORE_AN_EPISODE = re.compile(r"(?<![a-z])(ep|episode|demo|traj|trajectory|rollout|trial|run)[-_ =]?$")
NO_CAMERA = re.compile(r"(ep|episode|demo|traj|trajectory|rollout|trial|run|frame|step|t|time)s?")


class Name(NamedTuple):
    """A file's name, split at its numbers."""

    file: Path
    texts: tuple[str, ...]  # before each number, and after the last
    numbers: tuple[str, ...]


def open_folder(folder: Path) -> Store:
    """Opens a folder of frames. Names that differ in their words are cameras, which must show the same moments."""
    files = [file for file in sorted(folder.iterdir()) if file.suffix.lower() in PICTURES and file.name[0] != "."]
    if not files:
        raise UserError(f"{folder} holds no frames. Give a video, or a folder of {', '.join(PICTURES)} files.")
    groups = collections.defaultdict(list)
    for file, stem in zip(files, _with_times_as_numbers(files)):
        name = _split(file, stem)
        groups[name.texts].append(name)
    films = sorted(groups.values(), key=len, reverse=True)
    moments = [_moments(film) for film in films]
    cameras = [_camera_of(film[0]) for film in films] if len(films) > 1 else [BARE]
    for film, own in zip(films[1:], moments[1:]):
        if sorted(own) != sorted(moments[0]) or len(own) == 1 or len(set(cameras)) < len(cameras):
            raise UserError(
                f"{film[0].file} is not named like {films[0][0].file.name}, nor is it from a second camera with the "
                "same numbers. Move stray pictures away, or give each camera a folder of its own."
            )
    columns = {}
    for camera, film, own in zip(cameras, films, moments):
        ordered = [name.file for _, name in sorted(zip(own, film))]
        first = _pixels(ordered[0])
        columns[camera] = Column(first.shape, first.dtype, partial(_frames, ordered, first.shape[:2]))
    ends = np.cumsum(list(collections.Counter(episode for episode, _ in sorted(moments[0])).values())).tolist()
    return Store(folder, columns, [range(start, stop) for start, stop in zip([0, *ends], ends)], is_footage=True)


def _with_times_as_numbers(files: Sequence[Path]) -> list[str]:
    """The files' stems, in which each date and time of day has become one number that rises with it."""
    stems = [file.stem.casefold() for file in files]
    dates = [(int(found[1]), int(found[3])) for stem in stems for found in YEAR_LAST.finditer(stem)]
    firsts, seconds = {first for first, _ in dates}, {second for _, second in dates}
    if min(len(firsts), len(seconds)) > 1 and max(firsts | seconds) <= 12:
        raise UserError(f"The dates in {files[0].parent} could begin with the day or the month. Put the year first.")
    month, day = (3, 1) if max(firsts, default=0) > 12 else (1, 3)

    def rewritten(stem: str) -> str:
        stem = YEAR_LAST.sub(lambda date: f"{date[4]}{date[month]:0>2}{date[day]:0>2}", stem)
        stem = YEAR_FIRST.sub(lambda date: f"{date[1]}{date[3]:0>2}{date[4]:0>2}", stem)
        stem = SECONDS_AND_NANOSECONDS.sub(lambda time: f"{time[1]}.{time[2]:0>9}", stem)
        return CLOCK.sub(_clock_as_number, stem)

    return [rewritten(stem) for stem in stems]


def _clock_as_number(clock: Match[str]) -> str:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    fraction = (clock["fraction"] or ".")[1:]
    return f"{clock['date'] or ''}{hour:02}{clock['minute']}{clock['second']}.{fraction:0<9}"


def _split(file: Path, stem: str) -> Name:
    """A camera's number, as in cam0, stays in the text. A dash before a number goes with it, until `_values`."""
    texts, numbers = [""], []
    for place, piece in enumerate(NUMBERED_CAMERA.split(stem)):
        parts = [piece] if place % 2 else NUMBER.split(piece)
        texts[-1] += parts[0]
        texts += parts[2::2]
        numbers += parts[1::2]
    return Name(file, tuple(texts), tuple(numbers))


def _camera_of(name: Name) -> str:
    words = re.findall(r"[^\W_]+", " ".join(name.texts))
    return "_".join(word for word in words if not NO_CAMERA.fullmatch(word)) or BARE


def _moments(film: Sequence[Name]) -> list[tuple[tuple[Decimal, ...], Decimal]]:
    """The episode and the time of each of one camera's files. Raises UserError if their names leave that in doubt."""
    texts = film[0].texts
    fields = [_values(numbers, texts, place) for place, numbers in enumerate(zip(*(name.numbers for name in film)))]
    of_episode = [place for place in range(len(fields)) if BEFORE_AN_EPISODE.search(texts[place])]
    others = [place for place in range(len(fields)) if place not in of_episode]
    if not others:  # in run_1.png and run_2.png, the only number is the frame's
        of_episode, others = of_episode[:-1], of_episode[-1:]
    episodes = [tuple(fields[place][row] for place in of_episode) for row in range(len(film))]
    readings = {place: list(zip(episodes, fields[place])) for place in others}
    if len(film) == 1:
        return next(iter(readings.values()), [((), Decimal(0))])
    clocks = [place for place in others if len(set(readings[place])) == len(film)]
    counters = [place for place in clocks if all(value == int(value) for value in fields[place])] or clocks
    orders = {tuple(sorted(range(len(film)), key=readings[place].__getitem__)) for place in counters}
    # A number that repeats could be a camera's or an episode's, unless it is a named remark, as in 007_action2.png.
    repeating = [place for place in others if place not in clocks and len(set(fields[place])) > 1]
    if len(orders) != 1 or any(place < counters[0] or not re.search("[a-z]", texts[place]) for place in repeating):
        raise UserError(
            f"The names in {film[0].file.parent}, such as {film[0].file.name} and {film[1].file.name}, do not give "
            f"each frame of one camera a number of its own. {RENAME}"
        )
    return readings[counters[0]]


def _values(numbers: Sequence[str], texts: Sequence[str], place: int) -> list[Decimal]:
    """What one number stands for in each name of a film, given the text before it."""
    follows_a_word = texts[place][-1].isalnum() if texts[place] else place > 0
    if follows_a_word and all(number[0] == "-" for number in numbers):  # as in frame-3
        numbers = [number[1:] for number in numbers]
    parts = [number.replace(",", ".").partition(".") for number in numbers]
    fractions = [fraction for _, _, fraction in parts if len(fraction) > 1 and "e" not in fraction]
    # A decimal is either padded throughout or has no zeros at its end, so 1.10 beside 1.9 is a counter.
    if any(one[-1] == "0" for one in fractions) and all(one[0] != "0" for one in fractions):
        width = max(map(len, fractions))
        return [Decimal(f"{whole}.{fraction:0>{width}}") for whole, _, fraction in parts]
    return [Decimal("".join(part)) for part in parts]


def _frames(files: Sequence[Path], size: tuple[int, ...], indices: Sequence[int]) -> Stream:
    for index in indices:
        frame = _pixels(files[index])
        if frame.shape[:2] != size:
            raise UserError(
                f"{files[index]} has another size than {files[0].name}, so they are not one camera's frames. Move "
                "stray pictures away, or give each camera a folder of its own."
            )
        yield frame


def _pixels(file: Path) -> np.ndarray:
    """A picture as (H, W, 3) uint8, or as (H, W) uint16 if converting it would clip or round its values."""
    picture = read_picture(file, str(file))
    if picture.mode.startswith("I"):
        return np.asarray(picture).clip(0, 65535).astype(np.uint16)
    if picture.mode == "F" and np.asarray(picture).max() <= 1:
        return (65535 * np.asarray(picture).clip(0, 1)).round().astype(np.uint16)
    return np.asarray(picture.convert("RGB"))
