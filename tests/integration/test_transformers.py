"""gdrclient.transformers on host memory. tests/gpu/test_serving.py has the common decoders."""

import signal
import textwrap

import pytest

from support import code_blocks, eventually
from support.python import DEFINE_FAILURE
from support.pytorch import TINY_MODELS, TRANSFORMERS, TorchScript, run_torch

PRELUDE = TINY_MODELS + DEFINE_FAILURE + "import sys, gdrclient.transformers as shared\n"


@pytest.fixture
def run(daemon, folder):
    def run_script(script, imports=()):
        script = f"{PRELUDE}os.chdir('{folder}')\n{textwrap.dedent(script)}"
        env = daemon.env | {"CUDA_VISIBLE_DEVICES": ""}
        return run_torch(script, env, [*TRANSFORMERS, *imports])

    return run_script


@pytest.fixture
def start(daemon, cleanup):
    def start_script(script, imports=()):
        script = PRELUDE + textwrap.dedent(script)
        worker = TorchScript(script, daemon.env, [*TRANSFORMERS, *imports])
        cleanup.callback(worker.stop)
        return worker

    return start_script


def test_other_kinds_of_architecture(run):
    run("""
        for kind in ("bart", "llava", "mamba2", "rwkv"):
            model = save(kind, kind).from_pretrained(kind)
            shared.publish(kind, model)
            found = shared.attach(kind)
            assert type(found) is type(model) and not found.training, kind
            assert tokens_of(found) == tokens_of(model) and not private_tensors(found), kind
            assert found.num_parameters() == model.num_parameters(), kind
            assert found.config.to_dict() == model.config.to_dict(), kind
            assert found.generation_config == model.generation_config, kind
    """)


def test_what_the_configuration_does_not_say_arrives_too(run):
    run("""
        rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
        model = make("llama-tied", rope_parameters=rope, max_position_embeddings=4)
        model.set_attn_implementation("eager")
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight * -1)
        model.model.norm.variance_epsilon = 0.5
        model.model.norm.double()
        model.model.notes = torch.ones(3)
        # This makes the rotary embedding compute its buffer again, and remember for what length.
        model.model.rotary_emb(torch.ones(1), torch.arange(40)[None])
        shared.publish("m", model)

        found = shared.attach("m")
        assert found.config._attn_implementation == "eager"
        assert found.lm_head.weight.equal(-found.model.embed_tokens.weight)
        assert found.model.norm.variance_epsilon == 0.5
        assert found.model.norm.weight.dtype == torch.float64
        assert found.model.rotary_emb.max_seq_len_cached == 40 and not private_tensors(found)
        assert found.model(make_prompt())[0].equal(model.model(make_prompt())[0])
        found.model.notes += 1
        assert shared.attach("m").model.notes.tolist() == [1, 1, 1]
    """)


def test_a_class_of_one_s_own_has_to_be_given(run):
    run("""
        class LlamaForCausalLM(transformers.LlamaForCausalLM):
            pass

        model = LlamaForCausalLM(make("llama").config).eval()
        shared.publish("m", model)
        assert "no model_class is given" in failure(shared.attach, "m").message
        wrong = failure(shared.attach, "m", model_class=transformers.LlamaModel)
        assert wrong.code == "bad-model" and "not a LlamaModel" in wrong.message
        found = shared.attach("m", model_class=LlamaForCausalLM)
        assert type(found) is LlamaForCausalLM and tokens_of(found) == tokens_of(model)
    """)


def test_a_wrong_argument_is_named_before_anything_is_loaded(run):
    run("""
        def refusal(load=lambda: 1 / 0, *more, **options):
            return str(failure(shared.attach_or_load, "m", load, *more, **options))

        assert "sees no GPU" in refusal() and "device='cpu'" in refusal()
        assert "no device -1" in refusal(device=gdrclient.HOST)
        assert "Give a function" in refusal(make("llama"), "cpu")
        auto = transformers.AutoModelForCausalLM
        assert "not an AutoModel" in refusal(device="cpu", model_class=auto)
    """)


def test_a_model_that_would_not_come_back_the_same_is_refused(run):
    script = """
        import peft
        from torch import nn

        def lora(model):
            return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))

        changes = {
            "is quantized": lambda m: setattr(m.config, "quantization_config", {"bits": 4}),
            "offloaded": lambda m: setattr(m, "hf_device_map", {"model": "cpu", "lm_head": "disk"}),
            "meta device": lambda m: m.lm_head.to("meta"),
            "q_proj.base_layer": lora,
            "lm_head is a Identity": lambda m: setattr(m, "lm_head", nn.Identity()),
            "lm_head.weight has the shape": lambda m: setattr(m, "lm_head", nn.Linear(1, 1, False)),
            "lacks the module model.layers.1": lambda m: m.model.layers.pop(1),
            "also has the tensor extra": lambda m: m.register_buffer("extra", torch.ones(1)),
            "lm_head.forward() has been": lambda m: setattr(m.lm_head, "forward", print),
            "owner/kernel": lambda m: setattr(m.config, "_attn_implementation", "owner/kernel"),
        }
        generation = shared.publish("m", make("llama"))
        for said, change in changes.items():
            change(model := make("llama"))
            error = failure(shared.publish, "m", model)
            assert error.code == "invalid-argument" and said in error.message, error
        wrapped = lora(make("llama"))
        assert "not a model of transformers" in failure(shared.publish, "m", wrapped).message
        assert gdrclient.Client().wait("m").generation == generation
    """
    run(script, ["peft"])


def test_a_description_cannot_name_code(run):
    run("""
        import gdrclient.torch
        shared.publish("good", make("llava"))
        state, client = gdrclient.torch.attach("good"), gdrclient.Client()
        good = json.loads(state.buffer.metadata)
        rows, description = good["tensors"], state.metadata["transformers"]

        def forge(tensors=rows, **changes):
            metadata = {"transformers": description | changes}
            forged = good | {"tensors": tensors, "metadata": metadata}
            buffer = client.alloc(state.buffer.size, gdrclient.HOST)
            client.publish("m", buffer, metadata=json.dumps(forged).encode())
            return "m"

        for changes in (
            {"class": "pipeline"},
            {"class": "AutoModel"},
            {"class": "os.system"},
            {"config_class": "TrainingArguments"},
            {"attn_implementation": {"": "sdpa", "text_config": {"": "owner/kernel"}}},
            {"config": json.dumps({"vision_config": {"architecture": "hf-hub:owner/name"}})},
            {"config": "[]"},
            {"numbers": '{"forward": 1}'},
            {"format": "gdrd-transformers-2"},
            {"tensors": rows[1:]},
            {"tensors": [*rows, ["generate", *rows[0][1:]]]},
        ):
            assert failure(shared.attach, forge(**changes)).code == "bad-model", changes

        config = json.loads(description["config"])
        for part in (config, config["text_config"]):
            part |= {"auto_map": {"AutoModel": "owner/name--code.Model"}, "trust_remote_code": True}
            part |= dict.fromkeys(["attn_implementation", "_attn_implementation"], "owner/kernel")
        found = shared.attach(forge(config=json.dumps(config)))
        assert "owner" not in repr([vars(found.config), vars(found.config.text_config)])

        gdrclient.torch.publish("m", state)
        assert "no configuration" in failure(shared.attach, "m").message
    """)


def test_a_merged_adapter_changes_no_other_worker(run, start):
    before = run("shared.publish('m', m := make('llama'), persistent=True); print(tokens_of(m))")
    merge = """
        import peft, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        print(tokens_of(peft.get_peft_model(shared.attach("m"), config).merge_and_unload({})))
    """
    assert start(merge.format(""), ["peft"]).process.wait(300) == -signal.SIGSEGV
    assert run(merge.format("safe_merge=True"), ["peft"]) != before
    assert run("print(tokens_of(shared.attach('m')))") == before


WORKER = """
    def load():
        report(loading=True)
        if not sys.stdin.readline():
            raise ValueError("the disk is gone")
        return make("llama")

    try:
        model = shared.attach_or_load("m", load, "cpu")
    except ValueError as error:
        report(error=str(error))
        sys.exit()
    report(generation=find_buffer(model.lm_head.weight).generation, private=private_tensors(model))
"""


def test_one_of_eight_workers_loads_and_is_succeeded_if_it_fails(daemon, start):
    workers = [start(WORKER) for _ in range(8)]

    def next_loader():
        (loader,) = eventually(lambda: [w for w in workers if w.has_answered(0)], "one loads")
        assert loader.receive() == {"loading": True}
        workers.remove(loader)
        return loader

    next_loader().kill()
    failing = next_loader()
    failing.process.stdin.close()
    assert failing.receive() == {"error": "the disk is gone"}
    loader = next_loader()
    loader.send("go on")
    first, *others = (worker.receive() for worker in (loader, *workers))
    assert others == [first] * 5 and first["private"] == []
    assert daemon.names() == ["m"]


def test_a_wait_for_the_loader_can_time_out(run, start):
    loader = start(WORKER)
    loader.receive()
    late = "print(failure(shared.attach_or_load, 'm', None, 'cpu', timeout=0.1))"
    assert "another process still holds 'm.loading'" in run(late)


def test_another_fingerprint_is_loaded_anew(run):
    run("""
        old = shared.attach_or_load("m", lambda: make("llama"), "cpu", fingerprint="1")
        tokens = tokens_of(old)
        assert tokens_of(shared.attach_or_load("m", None, "cpu", fingerprint="1")) == tokens
        new = shared.attach_or_load("m", lambda: make("gemma"), "cpu", fingerprint="2")
        assert type(new) is not type(old) and tokens_of(old) == tokens
        assert failure(shared.attach, "m", fingerprint="1").code == "wrong-fingerprint"
    """)


def test_the_manual_s_recipes(run):
    """They run as written, but with the host in place of the GPU."""
    before = """
        import peft
        shared.attach_or_load.__defaults__ = ("cpu",)
        save("llama", "models/llama")
        prompt = make_prompt()
        expected = transformers.LlamaForCausalLM.from_pretrained("models/llama").generate(prompt)
        config = peft.LoraConfig(target_modules=["q_proj", "lm_head"], init_lora_weights=False)
        peft.get_peft_model(make("llama").bfloat16(), config).save_pretrained("adapters/support")
    """
    first, publish, attach, adapt = code_blocks("docs/serving.md", "python")[:4]
    check = "assert tokens.equal(expected) and not private_tensors(model); del tokens\n"
    after = """
        changed = [name.split(".")[-2] for name in private_tensors(model)]
        assert changed == ["q_proj", "q_proj", "lm_head"], changed
        plain = peft.PeftModel.from_pretrained(load(), "adapters/support")
        assert model(prompt).logits.equal(plain.merge_and_unload(safe_merge=True)(prompt).logits)
    """
    after = textwrap.dedent(after)
    run(
        textwrap.dedent(before) + first + check + publish + attach + check + adapt + after, ["peft"]
    )
