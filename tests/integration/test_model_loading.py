"""`python -m gdrclient load` on checkpoints as they are really found, whole and not."""

import json
import shutil
import subprocess
import sys

import pytest

import gdrclient
from gdrclient import checkpoints, model_files
from support import IS_SANITIZED, clean_environment, code_blocks, eventually
from support.python import python_environment, run_python, write_safetensors
from support.pytorch import run_torch

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized library")

INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]


def write(path, *names, content=b"four"):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_safetensors(path, {name: ("U8", [len(content)], content) for name in names})


def write_index(path, **weight_map):
    path.write_text(json.dumps({"metadata": {"total_size": 12}, "weight_map": weight_map}))


@pytest.fixture
def model(folder):
    """A folder with three shards, which hold the tensors a, b and c, and their index."""
    for shard, name in zip(SHARDS, "abc"):
        write(folder / "model" / shard, name)
    write_index(folder / "model" / INDEX, **dict(zip("abc", SHARDS)))
    return folder / "model"


def tensors_in(*paths, is_partial=False):
    plan = model_files.plan(checkpoints.find(paths, is_partial))
    return "".join(sorted(entry.name for entry in plan.layout.entries))


def refusal(*paths):
    with pytest.raises(gdrclient.Error) as caught:
        tensors_in(*paths)
    return str(caught.value)


def test_a_half_finished_download_is_refused(model):
    (model / SHARDS[2]).unlink()
    assert f"1 of its 3 shards cannot be found ({SHARDS[2]})." in refusal(model)
    assert tensors_in(model, is_partial=True) == "ab"
    (model / INDEX).unlink()
    assert f"lacks {SHARDS[2]}." in refusal(model)
    assert f"lacks {SHARDS[1]}, {SHARDS[2]}." in refusal(model / SHARDS[0])
    write(model / ".cache/huggingface/download/q2x=.9f3a.incomplete", "c")
    write(model / "consolidated.safetensors", "x")
    assert f"lacks {SHARDS[2]}, and a download into the folder has not" in refusal(model)
    assert tensors_in(model, is_partial=True) == "ab"


@pytest.mark.parametrize(
    "pattern",
    [
        "model-{}-of-2.safetensors",
        "model_0000{}-of-00002.safetensors",
        "model-0000{}-of-000002.safetensors",
        "model.safetensors-0000{}-of-00002.safetensors",
        "model.fp16-0000{}-of-00002.safetensors",
        "diffusion_pytorch_model-0000{}-of-00002.fp16.safetensors",
    ],
)
def test_every_way_of_numbering_shards_is_counted(folder, pattern):
    write(folder / pattern.format(2), "b")
    assert f"lacks {pattern.format(1)}" in refusal(folder)
    write(folder / pattern.format(1), "a")
    assert tensors_in(folder) == "ab"


def test_an_index_overrules_the_numbering(model):
    (model / SHARDS[2]).unlink()
    write_index(model / INDEX, a=SHARDS[0], b=SHARDS[1])
    assert tensors_in(model) == tensors_in(model / SHARDS[0], model / SHARDS[1]) == "ab"


def test_named_shards_are_held_against_the_index_beside_them(model):
    two = [model / shard for shard in SHARDS[:2]]
    assert f"not all shards are given: {INDEX} also lists {SHARDS[2]}" in refusal(*two)
    assert "not all shards" in refusal(two[0])
    assert tensors_in(*two, is_partial=True) == "ab"
    assert tensors_in(*two, model / SHARDS[2], model / INDEX, model / ".." / "model") == "abc"
    write(model / SHARDS[2], "old")
    for paths in ([model], [*two, model / SHARDS[2]]):
        assert f"{SHARDS[2]}: it lacks 'c', which the index says" in refusal(*paths)


@pytest.mark.parametrize("ending", ["incomplete", "part", "crdownload", "1a2b3c4d.partial"])
def test_unnumbered_files_wait_for_their_neighbours(folder, ending):
    write(folder / "encoder.safetensors", "a")
    write(folder / f"decoder.safetensors.{ending}", "b")
    assert f"has not finished (decoder.safetensors.{ending})" in refusal(folder)


def test_only_aria2_s_leftover_spoils_a_whole_checkpoint(model):
    write(model / f"{SHARDS[0]}.incomplete", "a")
    assert tensors_in(model) == "abc"
    (model / f"{SHARDS[0]}.aria2").touch()
    assert "aria2 has not finished" in refusal(model)


def test_other_forms_of_the_weights_are_left_out(model):
    others = ["consolidated.safetensors", "model.fp16.safetensors"]
    for other in others:
        write(model / other, "a", "x")
    (model / f"._{SHARDS[0]}").write_bytes(b"\0\5\26\7")
    write_index(model / "consolidated.safetensors.index.json", a=others[0], x=others[0])
    write_index(model / "model.safetensors.index.fp16.json", a=others[1], x=others[1])
    assert tensors_in(model) == "abc"
    (model / INDEX).unlink()
    assert tensors_in(model) == "abc"
    assert ", ".join(others) in checkpoints.find([model], False).notes[0]
    assert tensors_in(model / others[0]) == "ax"
    for shard in SHARDS:
        (model / shard).unlink()
    assert checkpoints.find([model], False).files == [model / others[1]]


def test_a_file_that_may_be_no_part_of_the_model_is_pointed_out(folder):
    write(folder / "model.safetensors", "a")
    assert not checkpoints.find([folder], False).notes
    write(folder / "optimizer.safetensors", "x")
    assert "also loading optimizer.safetensors" in checkpoints.find([folder], False).notes[0]


def test_two_saves_in_one_folder_are_not_chosen_between(model):
    write(model / "model.safetensors", "a", "b", "c")
    assert f"both model.safetensors and {INDEX}" in refusal(model)
    assert tensors_in(model / INDEX) == tensors_in(model / "model.safetensors") == "abc"
    shutil.copy(model / INDEX, model / "draft.safetensors.index.json")
    assert "several models" in refusal(model)


def test_hugging_face_s_cache(model, folder):
    cache = folder / "models--owner--name"
    snapshot = cache / "snapshots/0123abcd"
    for path in (snapshot, cache / "blobs", cache / "refs"):
        path.mkdir(parents=True)
    (cache / "refs/main").write_text(snapshot.name)
    for number, name in enumerate([*SHARDS, INDEX]):
        (model / name).rename(cache / f"blobs/{number}")
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert tensors_in(cache) == tensors_in(snapshot) == tensors_in(snapshot / INDEX) == "abc"
    (cache / "refs/main").rename(cache / "refs/other")
    assert "the revision main" in refusal(cache) and snapshot.name in refusal(cache)
    (cache / "refs/other").rename(cache / "refs/main")
    (cache / "blobs/1").rename(cache / "blobs/1.incomplete")
    assert "link to ../../blobs/1, which does not exist" in refusal(snapshot)
    (snapshot / SHARDS[1]).unlink()
    assert "a download into the folder has not finished" in refusal(cache)
    shutil.rmtree(cache / "blobs")
    assert "mount the folder that the link leads to" in refusal(snapshot)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_saved_on_windows(model, encoding):
    (model / INDEX).write_text((model / INDEX).read_text() + "\r\n", encoding)
    assert tensors_in(model) == "abc"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "the index is empty"),
        ('{"weight_map": {"a": "mod', "the index is cut short or is not JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ('{"weight_map": {}}', "no weight_map"),
        ("[]", "no weight_map"),
        ('{"weight_map": {"a": 1}}', "no file name for 'a'"),
    ],
)
def test_a_broken_index_is_named_for_what_it_is(model, content, said):
    (model / INDEX).write_text(content)
    assert f"{INDEX}: " in refusal(model) and said in refusal(model)
    assert tensors_in(*(model / shard for shard in SHARDS)) == "abc"


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda good: good + b"\n", "1 bytes after its last tensor"),
        (lambda good: good[:-5], "cut short, within 'a', and lacks 5 bytes"),
        (lambda good: good[:20], "cut short"),
        (lambda good: good.replace(b"[4, 8]", b"[3, 7]"), "'b' overlaps"),
        (lambda good: good.replace(b"[4, 8]", b"[5, 9]") + b"x", "'b' follows a gap"),
        (lambda good: good.replace(b'"b"', b'"a"'), "'a' follows a gap"),
        (lambda good: good.replace(b"{", b"<", 1), "header is not JSON"),
        (lambda good: good.replace(b"shape", b"shade"), "not that of a safetensors file"),
        (lambda good: bytes(len(good)), "blank"),
        (lambda good: b"", "empty"),
        (lambda good: b"\2\0\0\0\0\0\0\0{}", "no tensors"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda good: b"\n<!DOCTYPE html><title>401</title>", "a web page"),
        (lambda good: b"PK\3\4" + good, "torch.save"),
    ],
)
def test_a_broken_file_is_named_for_what_it_is(folder, spoil, said):
    file = folder / "model.safetensors"
    write(file, "a", "b")
    file.write_bytes(spoil(file.read_bytes()))
    assert f"cannot load {file}: " in refusal(folder) and said in refusal(folder)


def test_a_folder_without_a_model_says_what_it_has(folder):
    write(folder / "unet/model.safetensors", "a")
    assert "folders in it that have some: unet" in refusal(folder)
    (folder / "pytorch_model.bin").touch()
    assert "convert pytorch_model.bin" in refusal(folder)


def load_command(daemon, *words):
    command = [sys.executable, "-m", "gdrclient", "load", "--host", "m", *map(str, words)]
    return {"args": command, "env": clean_environment(**daemon.env, **python_environment())}


def load(daemon, *words, status=0):
    done = subprocess.run(**load_command(daemon, *words), text=True, capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def generation(daemon):
    (export,) = daemon.json("ls")["exports"]
    return export["generation"]


def test_reuse_tells_the_same_model_from_another(daemon, model, folder):
    words = ["--reuse", "--read-only"]
    content = bytearray(100_000)
    write(model / SHARDS[1], "b", content=content)
    assert "already" not in load(daemon, model, *words)
    first = generation(daemon)
    assert "already loaded" in load(daemon, model, *words)
    assert "already loaded" in load(daemon, shutil.copytree(model, folder / "again"), *words)
    assert generation(daemon) == first

    content[77_777] = 1
    write(model / SHARDS[1], "b", content=content)
    assert "which has other weights" in load(daemon, model, *words)
    assert content in daemon.gdrctl("get", "m").stdout
    assert "fingerprint None, not 'v2'" in load(daemon, model, *words, "--fingerprint", "v2")
    assert "which has other tensors" in load(daemon, model / SHARDS[0], "--partial", *words)
    assert "which is read-only" in load(daemon, model, "--reuse")
    run_python("import gdrclient; gdrclient.Client().attach('m').write(b'oops')", daemon.env)
    assert "which has other weights" in load(daemon, model, "--reuse")
    daemon.gdrctl("put", "m", "-", "--host", stdin=b"no model")
    assert "no usable index" in load(daemon, model, "--reuse")


def test_of_several_loads_with_reuse_one_reads(daemon, model):
    command = load_command(daemon, model, "--reuse", "--read-only")
    loads = [subprocess.Popen(**command, stdout=subprocess.PIPE) for _ in range(4)]
    assert sum(b"already" in each.communicate()[0] for each in loads) == 3
    assert [each.returncode for each in loads] == [0] * 4 and daemon.names() == ["m"]


@pytest.mark.parametrize(
    ("change", "said"),
    [("os.truncate(file, 9)", "it shrank"), ("os.utime(file, (1, 1))", "it changed")],
)
def test_a_file_that_changes_meanwhile_replaces_nothing(daemon, model, change, said):
    script = f"""
        import os, gdrclient, gdrclient.__main__ as command
        file = "{model / SHARDS[1]}"
        load = command.Load(command.make_parser().parse_args(["load", "m", "{model}", "--host"]))
        {change}
        try:
            load.publish()
        except gdrclient.Error as error:
            print(error)
    """
    assert f"{SHARDS[1]}: {said} while it was read" in run_python(script, daemon.env)
    assert daemon.names() == []


def test_the_idle_limit_is_a_time(daemon, model):
    for bad in ("nan", "-1", "-inf", "1d"):
        assert "not a number of seconds" in load(daemon, model, f"--idle-limit={bad}", status=2)
    load(daemon, model, "--idle-limit", "inf")
    assert daemon.names() == ["m"]
    load(daemon, model, "--idle-limit", "0.01")
    eventually(lambda: not daemon.names(), "the model has expired")


def test_the_manual_s_command(daemon, model, folder):
    """It runs as written, but with the host in place of the GPU."""
    (folder / "models").mkdir()
    model.rename(folder / "models/llama")
    (command,) = code_blocks("docs/serving.md", "sh")
    env = clean_environment(**daemon.env, **python_environment())
    subprocess.run(
        [sys.executable, *command.split()[1:], "--host"], env=env, cwd=folder, check=True
    )
    script = code_blocks("docs/serving.md", "python")[-1] + "print(*state, bytes(state['c']))"
    assert run_torch(script, daemon.env) == "a b c b'four'\n"
