import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import addictsim

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# `make test` runs these tests at a low priority, where the time that an example takes says nothing about the code.
settings.register_profile("beside other tests", deadline=None)
settings.load_profile("beside other tests")


@pytest.fixture(scope="session")
def shared_data():
    """Public logs, which may not be redistributed and so live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public logs are not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Makes a two-block model of any architecture, with random weights and a real tokenizer."""

    def make(architecture="llama", **sizes):
        import torch
        import transformers

        folder = tmp_path_factory.getbasetemp() / f"tiny-{architecture}-{len(sizes)}"
        if not folder.exists():
            tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
            shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
            shape |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": len(tokenizer), **sizes}
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(architecture, bos_token_id=0, eos_token_id=0, **shape)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def sample_log():
    return addictsim.generate(users=60, videos=120, seed=5).log


@pytest.fixture(scope="session")
def fast_run(tmp_path_factory, sample_log):
    """Audited, with a fast simulator. Not to be changed: take `own_run` for that."""
    run = addictsim.audit(sample_log, tmp_path_factory.mktemp("fast") / "run", quiet=True)
    return addictsim.train(run, simulator="fast", fast_members=2, fast_epochs=3, quiet=True)


@pytest.fixture
def own_run(fast_run, tmp_path):
    return addictsim.Run(shutil.copytree(fast_run.path, tmp_path / "run"))


@pytest.fixture(scope="session")
def brief(tiny_model):
    """Settings for a few quick steps, after which the model has a say although it has learned nothing."""
    sizes = {"steps": 4, "views_per_step": 40, "checkpoint_steps": 2, "validation_views": 50}
    sizes |= {"rollouts_per_step": 1, "rollout_views": 4, "learning_rate": 3e-3, "fitted_start": False, "trust": 1.0}
    return {"model": tiny_model(), "precision": "float32", **sizes}


@pytest.fixture(scope="session")
def make_setup(fast_run, brief):
    def make(**settings):
        from addictsim.simulators.llm.backends import load_tokenizer
        from addictsim.simulators.llm.prompts import Prompter
        from addictsim.training.batches import plan_training
        from addictsim.training.config import TrainConfig

        config, basis = TrainConfig(**brief | settings), fast_run.basis()
        prompter = Prompter(load_tokenizer(config), basis, config)
        setup, batches = plan_training(config, basis, fast_run.fast(), prompter, basis.logged(fast_run.views), seed=0)
        return setup, list(batches)

    return make


@pytest.fixture(scope="session")
def assert_alike():
    """Compares parsed JSON, allowing for sums that were added in another order."""

    def compare(found, expected, path=""):
        if isinstance(expected, dict):
            assert list(found) == list(expected), path
            for key in expected:
                compare(found[key], expected[key], f"{path}.{key}")
        elif isinstance(expected, list):
            for index, pair in enumerate(zip(found, expected, strict=True)):
                compare(*pair, f"{path}[{index}]")
        else:
            assert found == (pytest.approx(expected, rel=1e-8, abs=1e-11) if type(expected) is float else expected), (
                path
            )

    return compare
