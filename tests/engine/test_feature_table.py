"""The table of features against the code and the page that follow it."""

import re

from support.feature_table import FEATURES, OBSTACLES, PAGE, ROOT, current_page


def test_the_page_shows_the_table():
    assert PAGE.read_text() == current_page(), "run python3 tests/support/feature_table.py"


def test_a_feature_is_listed_after_those_that_it_needs():
    names = [feature.name for feature in FEATURES.values()]
    assert names == [identifier.replace("_", "-") for identifier in FEATURES]
    for place, feature in enumerate(FEATURES.values()):
        assert set(feature.needs) <= set(names[:place]), feature.name


def test_what_leaves_a_feature_unused_is_listed_first():
    is_idle = [obstacle.effect == "idles" for obstacle in OBSTACLES.values()]
    assert is_idle == sorted(is_idle, reverse=True)


def test_the_engine_looks_for_every_obstacle_and_the_plan_for_no_other():
    engine = "".join(path.read_text() for path in (ROOT / "patches/engine").rglob("*.cpp"))
    assert set(re.findall(r"obstacle::(\w+)", engine)) - {"none"} == set(OBSTACLES)
    foreseen = set(re.findall(r'^ +\(\s*"(\w+)",', (ROOT / "src/setup/forecast.rs").read_text(), re.M))
    assert {"cache_type", "unfit_output"} < foreseen < set(OBSTACLES)
