import pytest
import tiny
import torch

from mbr import onednn
from mbr.shadow import shadow

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setenv("MBR_ONEDNN", "1")
    monkeypatch.setattr(onednn, "_SMALL", 0)
    monkeypatch.setattr(onednn, "_SLAB", 10)


@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
@pytest.mark.parametrize("packed_bytes", [0, 1 << 30])
@torch.no_grad()
def test_products_are_the_plain_ones_even_after_a_silent_update(family, packed_bytes, monkeypatch):
    monkeypatch.setattr(onednn, "MAX_PACKED_BYTES", packed_bytes)
    model, ids = tiny.model(family).cpu(), torch.tensor([[3, 4, 5], [6, 7, 8]])
    for _ in range(2):
        fast = shadow(model)
        onednn.accelerate(fast, head=fast.lm_head)
        assert isinstance(fast.lm_head.forward, onednn.Head)
        torch.testing.assert_close(fast(ids).logits, model(ids).logits, atol=1e-4, rtol=0)
        for weight in model.parameters():
            weight.data.view(-1)[3] += 0.5  # as an adapter merge does
    assert not any("forward" in vars(module) for module in model.modules())
