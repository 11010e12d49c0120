"""Game names, as people spell them."""

from __future__ import annotations

import re

from ale_py import roms

from isaac_maskppo.contracts.errors import UserError, suggestion

TWO_PLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")  # ALE ends the process when asked to load these


def rom_id(name: str | None) -> str:
    """`ms_pacman`, from `MsPacman`, `Ms. Pac-Man`, `MsPacmanNoFrameskip-v4` or `ALE/MsPacman-v5`."""
    if not name:
        raise UserError("The checkpoint's file name does not say which game it plays. Add task.game=NAME.")
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d$", "", name.strip().casefold())
    known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    letters = re.sub(r"[\W_]", "", bare)
    if letters not in known:
        hint = suggestion(letters, (rom.title().replace("_", "") for rom in known.values()))
        raise UserError(f"There is no game {name}.{hint} ale_py.roms.get_all_rom_ids() lists them.")
    if known[letters] in TWO_PLAYER_ONLY:
        raise UserError(f"{name} needs two players, which ale-py does not offer. Choose another game.")
    return known[letters]
