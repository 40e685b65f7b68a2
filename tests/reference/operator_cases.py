"""Small uses of PyTorch's operators, by family. One module holds a whole family, so that one export tests it.

A case is Python text whose last statement is a tensor that starts with the batch axis, or a scalar; or a layer, which
is applied to `x`; or a layer `m` and such text. The text may use:

    x, y    [B,4,6,6], normal       p   [B,4,6,6], within (0.1, 0.9)     i   [B,4,6,6], integers below 4
    s, t    [B,6,6], sequences      v   [B,6], vectors                   k   [B,6], integers below 6
    w       [6,6], a weight         b   [6], a weight                    c   [B], integers below 6

Each case has parameters of its own behind these names, so a wrong gradient names its case.
"""

import torch
import torch.nn.functional as F
from torch import nn

FAMILIES = {}


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


FAMILIES["unary"] = lambda: [
    *(
        f"x.{name}()"
        for name in [
            "abs",
            "neg",
            "exp",
            "exp2",
            "expm1",
            "sin",
            "cos",
            "tanh",
            "sinh",
            "cosh",
            "atan",
            "asinh",
            "erf",
            "erfc",
            "sigmoid",
        ]
    ),
    *(f"x * x.{name}()" for name in ["sign", "sgn", "floor", "ceil", "round", "trunc", "frac", "square"]),
    *(
        f"p.{name}()"
        for name in [
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "rsqrt",
            "reciprocal",
            "tan",
            "asin",
            "acos",
            "atanh",
            "logit",
        ]
    ),
    *lines("""
    (p + 1).acosh()
    torch.logit(p, 0.2)
    torch.sinc(x) + torch.special.ndtr(x) + torch.copysign(x, y.detach()) + torch.fmax(x, y) + 2 * torch.fmin(x, y)
    x * x.div(i).isposinf() + y * x.div(i).isneginf()
    x * (x * 3).round(decimals=1)
    x * (x.log().isnan() + x.div(i).isinf() * 2 + x.div(i).isfinite() * 4)
    x + torch.nan_to_num(x.detach().log(), 0.5) + torch.nan_to_num(x.detach() / i, 0, 2, -3)
    torch.special.expit(x) + torch.special.erf(x) + torch.deg2rad(x) + torch.rad2deg(x) / 50
    """),
]

FAMILIES["activations"] = lambda: [
    *(kind() for kind in (nn.ReLU, nn.ReLU6, nn.GELU, nn.SiLU, nn.Mish, nn.ELU, nn.SELU, nn.CELU, nn.Softplus)),
    *(kind() for kind in (nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid, nn.LogSigmoid, nn.Softsign, nn.Tanhshrink)),
    *(kind() for kind in (nn.LeakyReLU, nn.PReLU, nn.Hardshrink, nn.Softshrink, nn.GLU, nn.Softmax2d)),
    nn.PReLU(4),
    nn.Threshold(0.3, -2.0),
    *lines("""
    F.gelu(x, approximate="tanh")
    F.softplus(x * 5, beta=2, threshold=6)
    F.elu(x, 0.7) + F.celu(x, 0.6) + F.leaky_relu(x, 0.3) + F.hardtanh(x, -0.4, 0.8)
    F.hardswish(x * 4) + F.hardsigmoid(x * 4) + F.relu6(x * 5)
    F.rrelu(x, training=False)
    F.glu(x, 1)
    x.softmax(1) + x.log_softmax(-1) + F.softmin(x, 2)
    F.softmax(x, -1, dtype=torch.float32)
    F.silu(x * 2, inplace=True) + F.leaky_relu(x * 2, 0.2, inplace=True) + F.elu(x * 2, inplace=True)
    """),
]

FAMILIES["arithmetic"] = lambda: lines("""
    x + y - 2 * x * y + x / p
    torch.add(x, y, alpha=2) + torch.sub(x, b, alpha=3) + torch.rsub(x, y, alpha=2)
    1 - x + 2 / p
    x ** 2 + p ** 0.5 + (p + 1) ** -1.5 + x ** 3 + 2 ** x + p ** y.tanh() + x ** 0 + x ** 1 + (p + 1) ** -1
    torch.maximum(x, y) + 2 * torch.minimum(x, b) + torch.max(x, p) + torch.min(y, p)
    x.clamp(-0.5, 0.7) + x.clamp(min=0.1) + x.clamp_max(0.2) + x.clamp_min(y) + x.clip(-p, p)
    x * (x > y) + y * (x <= 0.3) + x * (i == 2) + y * (i != 1) + x * (i >= 2) + y * (i < 1.5)
    x * ((x > 0) & (y > 0)) + y * ((x > 0) | (i == 0)) + p * ((x > 0) ^ (y > 0)) + x * ~(y > 0)
    x * torch.logical_and(i, y > 0) + y * torch.logical_or(i, y > 0) + p * torch.logical_not(i)
    x * torch.logical_xor(i, y > 0) + y * torch.isclose(x, y, atol=0.5)
    torch.where(x > 0, x, y) + torch.where(i > 1, x, 0.5) + torch.where(i > 2, 1.0, y) + torch.where(i > 0, 1.0, 2.0)
    x.masked_fill(i == 0, -3) + x.masked_fill(y > 0, b[0])
    x * ((i - 2) // 3) + y * ((i - 2) % 3) + x * (i / 3) + y * torch.fmod(i - 2, 2)
    x % 0.7 + torch.fmod(x, p) + torch.remainder(y, p) + x * (y // 0.6).detach()
    x * torch.div(i - 2, 2, rounding_mode="trunc") + y * torch.div(i - 2, 2, rounding_mode="floor")
    torch.addcmul(x, y, p, value=0.3) + torch.addcdiv(x, y, p, value=0.2)
    torch.lerp(x, y, 0.3) + torch.lerp(x, y, p)
    torch.atan2(x, y) + torch.hypot(x, y) + torch.logaddexp(x, y) + torch.xlogy(i * 1.0, p)
    x * (i * 2 + 1 - i * i).abs() + y * i ** 2 + x * (-i).clamp(min=-2)
    x * (x * 3).long() + x * (x > 0).float() + y * i.bool() + x * i.int() + x * i.to(torch.uint8)
    x.double().mul(2).float() + x.type_as(y) + x.to(y) + x.to("cpu") + x * i.to(x.dtype)
    x * ((x > 0) + (y > 0)) + y * ((x > 0) * (y > 0))
    x / x.shape[0] * x.shape[0]
    x * (x.shape[0] / (x.shape[0] + x.shape[0])) + y * b.detach().sum().item()
    x * torch.heaviside(i - 1.0, p.detach()) + y * x.shape[0] ** 0.5 / x.numel()
    x * (i | 1) + y * (i & 2) + p * (~i ^ 1)
    """)

FAMILIES["reductions"] = lambda: lines("""
    x.sum(1) + x.mean(1)
    x.sum((1, 3), keepdim=True) + x.mean((-1, -3), keepdim=True)
    x.mean()
    x.amax((1, 2)) + x.amin((1, 3))
    x.max(1).values + x.min(1).values * x.max(1).indices
    x.max(-1, keepdim=True)[0] * x.argmin(-1, keepdim=True)
    (x * 2).round().add(x - x.detach()).max(1).values
    s * x.argmax(1)
    x.var(1) + x.std(1, unbiased=False) + x.var(1, correction=2)
    sum(torch.var_mean(x, (2, 3))) + sum(torch.std_mean(x, (2, 3), correction=0))
    x.logsumexp(2) + p.prod(-1)
    x.norm(dim=1) + x.norm(1, dim=1) + x.norm(3, dim=1) + x.norm(float("inf"), dim=1)
    torch.linalg.norm(x, dim=-1) + torch.linalg.vector_norm(x, dim=-1)
    torch.linalg.norm(x, dim=(2, 3)) + x.norm(dim=(2, 3))
    (x * (i > 2)).norm(dim=1)
    F.normalize(x) + F.normalize(x, 1, -1)
    F.cosine_similarity(x, y) + torch.cosine_similarity(x, b.expand_as(x))
    F.pairwise_distance(x, y)
    torch.cdist(s, t) + torch.cdist(s, t, p=1)
    s * (x > 1).any(1) + t * (x > -1).all(1) + s * (x > 0).sum(1) + t * torch.count_nonzero(i, 1)
    x.cumsum(2) + x * i.cumsum(1) + x * (i > 1).cumsum(-1)
    p.cumprod(1)
    x.logcumsumexp(-1)
    x.diff(dim=2)
    x.topk(3).values * x.topk(3, largest=False).indices
    x.sort(1).values + x * x.argsort(2, descending=True)
    x.median(-1).values + x.kthvalue(2).values
    x.cummax(1).values + x.cummin(2).values
    x.where(i > 0, torch.nan).nansum(-1) + torch.cat([x, x.detach().log()], -1).nanmean(-1)
    torch.mul(*x.detach().aminmax(dim=1)) * s
    v * w.trace() + torch.dist(w, b) + torch.linalg.matrix_norm(x).sum(1, keepdim=True) + w.max() + w.argmin() / 9
    x * torch.searchsorted(y.detach().sort().values, x.detach(), right=True)
    """)

FAMILIES["views"] = lambda: lines("""
    x.view(x.shape[0], -1) + x.reshape(-1, 144) + x.flatten(1)
    x.flatten(0, 1).unflatten(0, (-1, 4)).unflatten(2, (2, 3))
    x.permute(0, 2, 3, 1) + x.transpose(1, 3) + x.movedim(1, -1) + x.swapaxes(1, 3)
    x.mT + w.T + w.t()
    x[:, None, :, :1].squeeze(3).squeeze(1).unsqueeze(-1).squeeze((2, 3))
    x[:, 1:, ::2, -4:-1] + x[:, -1, None, 3:, 1::2] + x.narrow(1, 1, 3)[..., :3, :3]
    x[:, :1].expand(-1, 4, -1, -1) + b.expand_as(x) + b.broadcast_to(x.shape) + x.flatten(1).view_as(x)
    torch.broadcast_tensors(v[:, None], w)[0]
    a, d = x.chunk(2, 1); a * d
    a, d, e = x.split([1, 2, 3], -1); a * e + d.sum(-1, keepdim=True)
    x.split(4, 2)[1] + x.tensor_split(3, 2)[1]
    a, d, e, f = x.unbind(1); a * d + e - f
    x.diagonal(0, 2, 3)[..., 1:] + x.diagonal(1, 2, 3) + x.diagonal(-1, -1, -2)
    x.unfold(2, 3, 2)
    x.slice_scatter(y[:, :, :3], 2, 1, step=2) + x.select_scatter(y[:, 0], 1, -1)
    torch.cat([x[..., 6:], x[..., :99], *x.split([0, 6], -1)], -1) + x.movedim((2, 3), (3, 2)).repeat(1, 1, 1, 2)
    x.contiguous().clone() + x.detach() * x
    x.contiguous(memory_format=torch.channels_last).flatten(1)
    """)

FAMILIES["rearranging"] = lambda: [
    nn.PixelShuffle(2),
    nn.PixelUnshuffle(3),
    nn.ChannelShuffle(2),
    nn.Unfold(3, padding=1, stride=2),
    nn.Unfold((2, 3), dilation=(2, 1)),
    *lines("""
    torch.cat([x, y[:, :1], x], 1)
    torch.cat([x, y], -1) + torch.concat([y, x], 3) + torch.cat([torch.empty(0), x.repeat(1, 1, 1, 2)], -1)
    torch.stack([x, y, p], 2)
    torch.hstack([v, v * v])
    s * torch.vstack([b, w[1:]]) + s.fliplr() + w.flipud() + w.clone().fill_diagonal_(2) + w.roll(8)
    torch.diag_embed(v, 1) + torch.diag_embed(v, -1)
    x.repeat(1, 2, 1, 3) + x.tile(2, 1, 3)
    x.repeat_interleave(2, 1)
    x.flip(1, 3) + x.roll(2, 2) + x.roll((-1, 7), (1, 3)) + x.rot90(1, (2, 3))
    x.tril() + 2 * x.triu(1) + x.tril(-2)
    torch.diag_embed(v) + torch.diag(b) + torch.diag(w)
    F.pad(x, (1, 2, 0, 3), value=0.5)
    F.pad(x, (-1, 2))
    F.pad(x, (1, 2, 3, 0), "reflect") + F.pad(x, (1, 2, 3, 0), "replicate") + F.pad(x, (1, 2, 3, 0), "circular")
    F.pad(s, (2, 1), "reflect")
    F.fold(x.flatten(2), (7, 7), 2)
    """),
]

FAMILIES["creation"] = lambda: lines("""
    x + torch.ones_like(x) + torch.zeros_like(x) + torch.full_like(x, 2.5)
    v + torch.ones(6) + torch.zeros(v.shape[0], 6) + torch.full((6,), 3) + torch.tensor(2.0)
    v + v.new_ones(6) + v.new_zeros(v.shape) + v.new_full((1, 6), 2) + v.new_tensor([1, 2, 3, 4, 5, 6])
    v * torch.arange(6) + v * torch.arange(2, 14, 2) + v * torch.arange(0, 3, 0.5) + v * torch.arange(5, -1, -1)
    v * torch.linspace(-1, 2, 6) + v * torch.logspace(-1, 1, 6, 2)
    s * torch.eye(6) + torch.eye(6, 8)[:, 1:7] * t
    s * torch.tensor([1.0, -2, 3, -4, 5, -6])
    a, d = torch.meshgrid(torch.arange(6.0), b, indexing="ij"); s * a + d
    s * F.one_hot(k, 6)
    """)

FAMILIES["indexing"] = lambda: [
    (nn.Embedding(6, 5), "m(k)"),
    (nn.Embedding(6, 5, padding_idx=2), "m(k)"),
    *((nn.EmbeddingBag(6, 5, mode=mode), "m(k)") for mode in ("sum", "mean", "max")),
    (nn.EmbeddingBag(6, 5, padding_idx=1), "m(k)"),
    (nn.EmbeddingBag(6, 5, mode="sum"), "m(k, per_sample_weights=v)"),
    *lines("""
    x.gather(1, i) + x.gather(3, i[:, :2, :3, :5]).sum((1, 2, 3), keepdim=True)
    x + torch.take_along_dim(w, w.argsort(0), 0)
    x.index_select(2, torch.tensor([4, 0, 0]))
    x[:, [3, 1, 1]]
    x[:, :, [0, -1], [2, 3]]
    x[:, [0, 2], :, [1, 5]].transpose(0, 1)
    w[k] + b[k - 6][..., None]
    w[k, k.flip(1)]
    s[torch.arange(s.shape[0]), c]
    s[torch.arange(s.shape[0])[:, None], k]
    x.scatter_add(1, i, y)
    v.scatter(1, c[:, None], 2.0) + v.scatter(1, c[:, None], v[:, :1] * 3)
    x.index_add(2, torch.tensor([1, 1, 4]), y[:, :, :3], alpha=2)
    x.index_fill(2, torch.tensor([1, 4]), 0.5) + x.index_copy(2, torch.tensor([5, 0]), y[:, :, :2])
    x.scatter_reduce(1, i, y, "sum", include_self=False) + x.scatter_reduce(1, i, y, "mean")
    w.take(k * 5)
    x.masked_scatter(i > 1, y)
    v.scatter(1, k, v[:, :1].expand(-1, 6))
    x * torch.bucketize(x.detach(), torch.tensor([-1.0, 0, 0.5]))
    x * torch.isin(i, torch.tensor([1, 3]))
    """),
]

FAMILIES["mutation"] = lambda: lines("""
    a = x * 2; a += y; a.mul_(0.5); a.clamp_(-1, 1); a.relu_(); a
    a = x.clone(); a[:, 1] = y[:, 0]; a[..., 2:4] *= 3; a[:, :, ::2] = 0.5; a
    a = torch.zeros_like(s); a[:, 1:] = s[:, :-1].clone(); a[:, 0] = 7; a.masked_fill_(a < 0, 2); a
    a = x + 1; d = a[:, 0]; a.add_(y); d
    a = x + 1; d = a.flatten(1); e = a.transpose(2, 3)[:, :, 1]; e.zero_(); d
    a = i + 1; d, e = a.chunk(2, 1); a[:, 1:3].neg_(); x[:, :2] * (d - 2 * e)
    a = x + 1; d = a.clone(); d.fill_(3); a * d
    a = x + 1; d = a.transpose(2, 3).reshape(-1, 144); d.mul_(2); a.flatten(1) + d
    a = x + 1; d = a.contiguous().float(); d.mul_(2); a
    a = x + 1; a[a > 1] = 0.25; a
    a = s + 1; a[v > 0] = b; a
    a = x + 1; a[:, [0, 2]] = y[:, :2]; a
    a = v + 1; a[torch.arange(a.shape[0]), c] += 2; a
    a = s + 1; a.diagonal(0, 1, 2).add_(v); a
    a = torch.empty_like(x); a.copy_(b); a * x
    a = torch.zeros_like(x); torch.add(x.detach(), 1, out=a); a * x
    a = x + 1; a.unsqueeze_(1); a.transpose_(1, 2); a
    a = i.clone(); a += 1; a //= 2; a * x
    a = x > 0; a &= y > 0; a * x
    a = x + 1; a.detach().mul_(2); a
    a = torch.no_grad()(lambda: x * 2 + y)(); a * x
    a = torch.autocast("cpu", enabled=False)(lambda: x * y)(); a + x
    """)

FAMILIES["products"] = lambda: [
    nn.Linear(6, 3),
    nn.Linear(6, 3, bias=False),
    (nn.Bilinear(6, 6, 3), "m(s, t)"),
    (nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), "m(s)"),
    (nn.MultiheadAttention(6, 2, batch_first=True), "m(s, t, t, need_weights=False)[0]"),
    (nn.MultiheadAttention(6, 3, batch_first=True), "sum(m(s, s, s, key_padding_mask=k + b.long() * 0 > 4))"),
    (nn.TransformerDecoderLayer(6, 2, 8, 0.0, batch_first=True), "m(s, t, torch.full((6, 6), -torch.inf).triu(1))"),
    *lines("""
    x @ y + x @ w + w @ x + (s[:, None] @ x)
    x @ b + b @ x
    v @ w + torch.mm(v, w) + torch.addmm(b, v, w, beta=0.5, alpha=2) + torch.mv(w, b) + torch.dot(b, b)
    torch.bmm(s, t) + torch.baddbmm(s, s, t, beta=2, alpha=0.5) + torch.outer(b, b)
    torch.einsum("bchw,bdhw->bcd", x, y)
    torch.einsum("...ij,jk->...ki", x, w)
    torch.einsum("bi,ij,bj->b", v, w, v)
    torch.einsum("bii->bi", s) + torch.einsum("bij->bj", s) + torch.einsum("bi,i->bi", v, b)
    torch.einsum("ai,aj", v, v).mean() / v.shape[0]
    torch.tensordot(x, w, ([2, 3], [1, 0]))
    torch.inner(s, w) + torch.addmv(b, w, b) + F.linear(s, b)[..., None]
    torch.linalg.vecdot(x, y, dim=1)
    torch.linalg.cross(x[..., :3], y[..., :3])
    F.scaled_dot_product_attention(x, y, p)
    F.scaled_dot_product_attention(x, y, p[..., :4], is_causal=True, scale=0.3)
    F.scaled_dot_product_attention(x, y, p, (i > 0) | torch.eye(6, dtype=torch.bool))
    F.scaled_dot_product_attention(x, y[:, :, :5], p[:, :, :5], w[:, :5])
    F.scaled_dot_product_attention(x, y[:, :2], p[:, :2], enable_gqa=True)
    F.scaled_dot_product_attention(s, t, t)
    F.scaled_dot_product_attention(*(a.unflatten(1, (2, 2)) for a in (x, y, p)), s[:, None, None])
    """),
]

FAMILIES["convolution"] = lambda: [
    nn.Conv2d(4, 3, 3),
    nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, bias=False),
    nn.Conv2d(4, 4, (2, 3), padding="same", groups=4),
    nn.Conv2d(4, 2, 3, padding="valid"),
    nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
    nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    nn.ConvTranspose2d(4, 4, 2, groups=2, dilation=2),
    (nn.Conv1d(6, 4, 3, 2, 1), "m(s)"),
    (nn.Conv1d(6, 4, 4, padding="same"), "m(s)"),
    (nn.ConvTranspose1d(6, 2, 3, 2), "m(s)"),
    (nn.Conv3d(1, 2, 3, padding=1), "m(x[:, None])"),
    (nn.ConvTranspose3d(1, 2, 2, 2), "m(x[:, None])"),
]

FAMILIES["pooling"] = lambda: lines("""
    F.max_pool2d(x, 2) + F.max_pool2d(x, 3, 2, 1) + F.max_pool2d(x, 3, 2, ceil_mode=True)
    F.max_pool2d(x, (2, 3), 1, dilation=(2, 1))
    F.avg_pool2d(x, 2) + F.avg_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    F.avg_pool2d(x, 3, 2, ceil_mode=True) + F.avg_pool2d(x, 2, divisor_override=3)
    F.max_pool1d(s, 2) + F.avg_pool1d(s, 3, 2, 1) + F.adaptive_avg_pool1d(s, 3) + F.adaptive_max_pool1d(s, 3)
    F.max_pool3d(x[:, None], 2) + F.avg_pool3d(x[:, None], 2) + F.adaptive_avg_pool3d(x[:, None], 1)
    F.adaptive_avg_pool2d(x, 1) + F.adaptive_max_pool2d(x, 1)
    F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_max_pool2d(x, (3, 4))
    F.adaptive_avg_pool2d(x, 7)
    F.lp_pool2d(p, 2, 2)
    F.max_unpool2d(*F.max_pool2d(x, 3, 2, 1, return_indices=True), 3, 2, 1, (6, 6))
    F.max_unpool1d(*F.max_pool1d(s, 2, return_indices=True), 2)
    torch.mul(*F.max_pool3d(x[:, None], 3, 2, ceil_mode=True, return_indices=True)) / 50
    F.adaptive_max_pool3d(x[:, None], (3, 2, 4))
    F.grid_sample(x, y[..., :2], align_corners=False) + F.grid_sample(x, y[..., 2:4], "nearest", align_corners=True)
    F.grid_sample(x, y[..., :2], "bilinear", "border", True)
    F.grid_sample(x, y[..., :2], "bilinear", "reflection", False)
    F.grid_sample(x[:, None], y[:, None, :, :, :3], "bilinear", "reflection", True)
    F.affine_grid(v.view(-1, 2, 3), (v.shape[0], 1, 3, 4), False)
    F.affine_grid(s[:, :2, :3], (v.shape[0], 1, 3, 4), True)
    F.interpolate(x, scale_factor=2) + F.interpolate(x, scale_factor=2, mode="bilinear")
    F.interpolate(x, (9, 4)) + F.interpolate(x, (9, 4), mode="nearest-exact") + F.interpolate(x, (9, 4), mode="area")
    F.interpolate(x, (9, 4), mode="bilinear", align_corners=True) + F.interpolate(x, (9, 4), mode="bicubic")
    F.interpolate(x, scale_factor=1.7, mode="bilinear") + F.interpolate(x, scale_factor=1.7)
    F.interpolate(x, 4, mode="bilinear", antialias=True) + F.interpolate(x, 4, mode="bicubic", antialias=True)
    F.interpolate(s, 10, mode="linear") + F.interpolate(s, 10)
    F.interpolate(x[:, None], (3, 7, 8), mode="trilinear") + F.interpolate(x[:, None], (3, 7, 8))
    """)

FAMILIES["normalization"] = lambda: [
    nn.LayerNorm(6),
    nn.LayerNorm((6, 6), 1e-3, bias=False),
    nn.LayerNorm(6, elementwise_affine=False),
    nn.RMSNorm(6),
    nn.RMSNorm((6, 6), 1e-2),
    nn.GroupNorm(2, 4),
    nn.GroupNorm(1, 4, affine=False),
    nn.InstanceNorm2d(4),
    nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    nn.LocalResponseNorm(3, alpha=0.5),
    nn.BatchNorm2d(4),
    (nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)), "m(s)"),
    nn.BatchNorm2d(4, momentum=0.3, affine=False),
    nn.BatchNorm2d(4, track_running_stats=False),
    (nn.BatchNorm1d(6), "m(v) + v"),
    (nn.BatchNorm1d(6), "m(s) * m(t)"),
    (nn.BatchNorm3d(1), "m(x[:, None])"),
]


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(9, 3), torch.randn(9, 3)), persistent=False)


FAMILIES["complex"] = lambda: [
    (Rotary(), "torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (3, 2))) * m.turns[2:8].view(1, 1, 6, 3))"),
    (Rotary(), "(torch.complex(x[..., :3], y[..., :3]) * m.turns[k, None].select(-2, 0)[:, None]).imag"),
    "(torch.polar(p, x) * y * 2)[..., 1:4].real",
]

FAMILIES["losses"] = lambda: lines("""
    F.cross_entropy(v, c)
    F.cross_entropy(v, c, reduction="none", label_smoothing=0.2)
    F.cross_entropy(v, c, torch.arange(1.0, 7), ignore_index=2)
    F.cross_entropy(x, i[:, 0], reduction="sum", ignore_index=1) / 100
    F.cross_entropy(s, k, torch.arange(1.0, 7), label_smoothing=0.1)
    F.cross_entropy(x, y.softmax(1), label_smoothing=0.1)
    F.cross_entropy(v, s[:, 0].softmax(1), torch.arange(1.0, 7))
    F.nll_loss(v.log_softmax(1), c) + F.nll_loss(x, i[:, 0], torch.arange(1.0, 5), ignore_index=3)
    F.nll_loss(s, k, reduction="none")
    F.mse_loss(x, y) + F.l1_loss(x, y) + F.smooth_l1_loss(x, y, beta=0.5) + F.huber_loss(x, y, delta=0.7)
    F.mse_loss(x, y, reduction="none") + F.l1_loss(x, y, reduction="sum") / 500
    F.binary_cross_entropy(p, y.sigmoid()) + F.binary_cross_entropy(p, (i > 1).float(), torch.arange(6.0))
    F.binary_cross_entropy_with_logits(x, p) + F.binary_cross_entropy_with_logits(x * (i > 1), p)
    F.binary_cross_entropy_with_logits(x, p, torch.arange(6.0), pos_weight=torch.arange(6.0).flip(0))
    F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean")
    F.kl_div(x.log_softmax(1), y.log_softmax(1), reduction="none", log_target=True)
    F.poisson_nll_loss(x, i * 1.0) + F.poisson_nll_loss(p, i * 1.0, log_input=False, full=True)
    F.soft_margin_loss(x, y.sign().detach()) + F.multilabel_soft_margin_loss(v, (k > 2).float())
    F.margin_ranking_loss(x, y, (i > 1) * 2.0 - 1, 0.2) + F.hinge_embedding_loss(x, (i > 1) * 2.0 - 1)
    F.cosine_embedding_loss(v, s[:, 0], (c > 2) * 2 - 1, -0.2)
    F.triplet_margin_loss(v, s[:, 0], t[:, 0]) + F.triplet_margin_loss(v, s[:, 0], t[:, 0], 2, 1, swap=True)
    F.multi_margin_loss(v, c) + F.multi_margin_loss(v, c, 2, 0.5, torch.arange(6.0))
    """)

FAMILIES["recurrent"] = lambda: [
    (nn.LSTM(6, 3, batch_first=True), "m(s)[0]"),
    (nn.LSTM(6, 3, 2, bidirectional=True), "a, (h, d) = m(s.transpose(0, 1)[:3]); (h * d + a[-1, :, 3:]).sum(0)"),
    (nn.LSTM(6, 4, bias=False, batch_first=True, proj_size=2), "m(s[:, :3], (v[None, :, :2], v[None, :, 2:]))[0]"),
    (nn.GRU(6, 3, 2, batch_first=True, bidirectional=True), "a, h = m(s[:, :4]); a[..., 3:] * h.transpose(0, 1)"),
    (nn.RNN(6, 3, batch_first=True), "m(s)[0]"),
    (nn.RNN(6, 3, nonlinearity="relu", batch_first=True), "m(s)[1][0]"),
    (nn.LSTMCell(6, 3), "sum(m(v, m(s[:, 0])))"),
    (nn.GRUCell(6, 3), "m(v, m(s[:, 0]))"),
    (nn.RNNCell(6, 3), "m(v, m(s[:, 0]))"),
    (nn.RNNCell(6, 3, nonlinearity="relu"), "m(v)"),
]


class Case(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.m, text = case if isinstance(case, tuple) else (None, case) if isinstance(case, str) else (case, "m(x)")
        self.text = f"{self.m}: {text}" if self.m is not None else text
        *statements, result = text.split("; ")
        self.code = compile("\n".join([*statements, f"result = {result}"]), self.text[:80], "exec")
        self.offsets = nn.ParameterDict()
        for name, shape in dict(x=(4, 6, 6), y=(4, 6, 6), p=(4, 6, 6), s=(6, 6), t=(6, 6), v=6, w=(6, 6), b=6).items():
            if name in self.code.co_names:
                self.offsets[name] = torch.randn(shape) / (20 if name == "p" else 2)
        self.register_buffer("probe", None, persistent=False)

    def forward(self, inputs):
        names = {"torch": torch, "F": F, "m": self.m, **inputs}
        names.update(
            {name: inputs[name] + offset if name in inputs else offset for name, offset in self.offsets.items()}
        )
        exec(self.code, names)
        result = names["result"]
        if self.probe is None:
            self.probe = torch.randn(result.shape[1:]) * result.shape[1:].numel() ** 0.5
        return (result * self.probe).mean()


class Family(nn.Module):
    """Returns a random projection of each case's result as `case_N`, and their sum as the loss."""

    def __init__(self, cases):
        super().__init__()
        self.cases = nn.ModuleList(map(Case, cases))

    def legend(self):
        return {f"case_{n}": case.text for n, case in enumerate(self.cases)}

    def forward(self, inputs):
        results = {f"case_{n}": case(inputs) for n, case in enumerate(self.cases)}
        return {"loss": sum(results.values()), **results}


def build(cases, n):
    inputs = dict(
        x=torch.randn(n, 4, 6, 6),
        y=torch.randn(n, 4, 6, 6),
        p=torch.rand(n, 4, 6, 6) * 0.4 + 0.3,
        i=torch.randint(4, (n, 4, 6, 6)),
        s=torch.randn(n, 6, 6),
        t=torch.randn(n, 6, 6),
        v=torch.randn(n, 6),
        k=torch.randint(6, (n, 6)),
        c=torch.randint(6, (n,)),
    )
    family = Family(cases)
    with torch.no_grad():
        family.eval()(inputs)
    return family, dict(inputs=inputs)
