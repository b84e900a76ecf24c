"""GPU work inside the units' sandbox, with the stand-in driver."""


def test_the_checker_and_the_copier_work(site):
    trials = site.json("CUDA_VISIBLE_DEVICES=0 gdrctl verify --share")["trials"]
    passed = {trial["route"] for trial in trials if trial["result"] == "passed"}
    assert passed == {"fd", "copy"}, trials


def test_the_probe_asks_all_three_libraries(site):
    pairs = site.json("gdrctl doctor --fail-on probe-failed")["pairs"]
    assert [pair["methods"] for pair in pairs] == [["dmabuf", "peermem"]] * 4
