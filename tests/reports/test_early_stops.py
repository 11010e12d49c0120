"""A rate that was corrected for an early stop is explained where it is shown."""

import numpy as np
from toy_envs import Fruit

from isaac_maskppo import Inspector
from isaac_maskppo.reports.tables import early_stop_note


def by_colour(obs):
    redness = obs[..., 0].astype(float) - obs[..., 2]
    return np.int64(redness[:, :, 28:].sum((1, 2)) > redness[:, :, :28].sum((1, 2)))


def test_only_a_rate_that_no_count_would_give_is_explained():
    assert early_stop_note([(0.0, 16), (13 / 24, 24), (0.5004, 24)]) == ""
    assert early_stop_note([(0.5, 24), (0.52, 24)]).startswith("A rate such as 0.52 of 24 episodes")


def test_the_page_of_shortcuts_explains_its_own_rate(tmp_path, open_page):
    grey = Inspector(by_colour, Fruit).shortcuts(tmp_path, factors=["grey", "channel_order", "blur"])["factors"]["grey"]
    words = open_page(tmp_path / "shortcuts.html").inner_text("body")
    assert f"A rate such as {grey['score']:.2f} of {grey['episodes']} episodes" in words and "give episodes=." in words
