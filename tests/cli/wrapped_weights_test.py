"""Weights whose names carry the marks of PyTorch's wrappers."""

import json
import shutil
import struct
from collections.abc import Callable

from harness import LLAMA, WeftTest

MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 1}


class WrappedWeights(WeftTest):
    def export(self, config: str) -> None:
        self.train(f"model.config={config}", "train.steps=1", f"train.out=run-{config}")
        self.weft("export", f"run-{config}", f"base-{config}")

    def rename(self, model: str, new_name: Callable[[str], str]) -> None:
        """Copies the model to "wrapped", with other names for its tensors."""
        shutil.copytree(self.folder / model, self.folder / "wrapped", dirs_exist_ok=True)
        path = self.folder / "wrapped/model.safetensors"
        raw = path.read_bytes()
        (size,) = struct.unpack_from("<Q", raw)
        entries = json.loads(raw[8 : 8 + size])
        entries.pop("__metadata__", None)
        header = json.dumps({new_name(name): entry for name, entry in entries.items()}).encode()
        path.write_bytes(struct.pack("<Q", len(header)) + header + raw[8 + size :])

    def test_they_give_the_same_loss(self) -> None:
        self.write("mixtral.json", json.dumps(MIXTRAL))
        for config in ("config.json", "gpt2.json", "mixtral.json"):
            self.export(config)
            wanted = self.evaluate(f"model.from=base-{config}")["valid_loss"]
            for new_name in (
                lambda name: "_orig_mod." + name,
                lambda name: "module._orig_mod." + name.replace(".0.", ".0._checkpoint_wrapped_module.", 1),
                lambda name: "_fsdp_wrapped_module." + name.replace(".1.", ".1._fsdp_wrapped_module.", 1),
            ):
                self.rename(f"base-{config}", new_name)
                self.assertEqual(self.evaluate("model.from=wrapped")["valid_loss"], wanted)

    def test_two_tensors_for_one_weight_are_refused(self) -> None:
        self.export("config.json")
        self.rename("base-config.json", lambda name: name.replace("model.embed_tokens", "module.lm_head"))
        errors = self.train("model.from=wrapped", status=2)
        self.assert_one_message(errors, "module.lm_head.weight", "keep one")
