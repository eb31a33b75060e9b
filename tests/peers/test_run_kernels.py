"""The stand-ins for attention kernels and other products compute what plain operators do."""

import pytest

COMPARES = """
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as sdpa
torch.set_default_device("cuda")
# [head, token, width]. Two heads of queries share each head of keys.
q, k, v = (torch.randn(heads, 9, 16, requires_grad=True) for heads in (4, 2, 2))
bias, upstream = torch.randn(4, requires_grad=True), torch.randn(4, 9, 16)
starts = torch.tensor([0, 4, 9, 9], dtype=torch.int32)
token = torch.arange(9)
document, behind = (token >= 4).long(), token[:, None] - token
together = document[:, None] == document

def compare(found, mask, inputs=(q, k, v)):
    expected = sdpa(q[None], k[None], v[None], mask, enable_gqa=True)[0]
    assert found.is_cuda
    both = [(each, *torch.autograd.grad(each, inputs, upstream)) for each in (found, expected)]
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)

for window, mask in {
    (-1, -1): together,
    (-1, 0): together & (behind >= 0),
    (2, 1): together & (behind <= 2) & (behind >= -1),
}.items():
    packed = [each.transpose(0, 1) for each in (q, k, v)]
    found = varlen_attn(*packed, starts, starts, 5, 5, window_size=window, enable_gqa=True)
    compare(found.transpose(0, 1), mask)

blocks = create_block_mask(lambda b, h, i, j: document[i] == document[j], None, None, 9, 9)
tilt = lambda score, b, h, i, j: score + bias[h] * (i - j)
flex = torch.compile(flex_attention, fullgraph=True)
found = flex(q[None], k[None], v[None], tilt, blocks, enable_gqa=True)[0]
compare(found, (bias[:, None, None] * behind).masked_fill(~together, -torch.inf), (q, k, v, bias))

with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    found = sdpa(q[None], k[None], v[None], is_causal=True, enable_gqa=True)[0]
compare(found, behind >= 0)

# bfloat16 cannot hold 257.
row, total = torch.ones(1, 257, dtype=torch.bfloat16), torch.ones(1, 1)
assert torch.mm(row, row.T, out_dtype=torch.float32).item() == 257
torch.addmm(total, row, row.T, out_dtype=torch.float32, alpha=2, out=total)
assert total.item() == 515
torch.set_default_device(None)
train("out")
"""
TRITON = """
import triton, triton.language as tl
from triton.language.extra import libdevice

@triton.autotune([triton.Config({"BLOCK": size}) for size in (8, 16)], key=[])
@triton.jit
def centre(source, target, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(source + at, mask=at < 4, other=0.0)
    half = (x * x).to(tl.bfloat16)
    tl.store(target + at, libdevice.FUNCTION(x.to(tl.float32)) + half - tl.sum(half), mask=at < 4)

rows = torch.tensor([[0.0] * 4, [0.5, -1, 2, 0]], dtype=torch.bfloat16).cuda()
centre[(1,)](rows[1], rows[0])
x = rows[1].float()
torch.testing.assert_close(rows[0], (x.expm1() + x * x - 5.25).bfloat16())
train("out")
"""


@pytest.mark.short
def test_each_stand_in_computes_what_plain_operators_do(job):
    job.write(COMPARES)
    listed = " ".join(job.search("--only", "gradients", status=0)["job"]["stand_ins"])
    for name in ["varlen_attn", "Flex", "torch.compile", "scaled_dot_product", "out_dtype"]:
        assert name in listed


def test_a_triton_kernel_runs_in_bfloat16(job):
    job.write(TRITON.replace("FUNCTION", "expm1"))
    job.text("--only", "gradients", status=0)


def test_a_triton_kernel_that_cannot_run_is_refused_by_name(job):
    job.write(TRITON.replace("FUNCTION", "lgamma"))
    text = job.text("--only", "gradients", status=2)
    assert "Triton's interpreter cannot run centre" in text and "no fault injected" not in text
