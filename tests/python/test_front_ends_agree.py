"""A network costs the same whether it is written in PyTorch, JAX, ONNX or HLO."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import solbound
from onnx_models import save

BATCH, LENGTH, WIDTH, HEADS = 2, 48, 64, 4
HEAD_SHAPE = (BATCH, LENGTH, HEADS, WIDTH // HEADS)


class Mlp:
    shape = (16, 300)
    weights = (("w1", 300, 512), ("b1", 512), ("w2", 512, 400), ("b2", 400))
    macs = 16 * 512 * (300 + 400)
    onnx = "a = Gemm(x, w1, b1) h = Relu(a) m = MatMul(h, w2) y = Add(m, b2)"

    @staticmethod
    def pytorch(x, w1, b1, w2, b2):
        return F.linear(F.relu(F.linear(x, w1.T, b1)), w2.T, b2)

    @staticmethod
    def jax(x, w1, b1, w2, b2):
        return jax.nn.relu(x @ w1 + b1) @ w2 + b2


class Cnn:
    shape = (2, 3, 16, 16)
    weights = (("w1", 32, 3, 3, 3), ("w2", 32, 1, 3, 3), ("w3", 32, 10))
    # Along an axis, 46 taps of the first convolution and 11 of the second fall inside the image.
    macs = 2 * 32 * (3 * 46**2 + 11**2 + 10)
    onnx = """
        a = Conv<pads=[1,1,1,1]>(x, w1) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv<pads=[1,1,1,1], strides=[2,2], group=32>(p, w2) g = GlobalAveragePool(d) f = Flatten(g)
        y = MatMul(f, w3)
    """

    @staticmethod
    def pytorch(x, w1, w2, w3):
        pooled = F.max_pool2d(F.relu(F.conv2d(x, w1, padding=1)), 2)
        return F.conv2d(pooled, w2, stride=2, padding=1, groups=32).mean((2, 3)) @ w3

    @staticmethod
    def jax(x, w1, w2, w3):
        features = jax.nn.relu(jax.lax.conv(x, w1, (1, 1), "SAME"))
        pooled = jax.lax.reduce_window(features, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return jax.lax.conv_general_dilated(pooled, w2, (2, 2), [(1, 1)] * 2, feature_group_count=32).mean((2, 3)) @ w3


class Block:
    shape = (BATCH, LENGTH, WIDTH)
    weights = (("qkv", WIDTH, 3 * WIDTH), ("mix", WIDTH, WIDTH), ("up", WIDTH, 256), ("down", 256, WIDTH))
    macs = BATCH * LENGTH * WIDTH * (4 * WIDTH + 2 * 256 + LENGTH + 1)
    onnx = f"""
        heads = Constant<value_ints={list(HEAD_SHAPE)}>() whole = Shape(x)
        square = Constant<value_ints=[{LENGTH}, {LENGTH}]>() one = Constant<value_int=1>()
        width = Constant<value_ints=[{WIDTH}]>() scale = Constant<value_float=0.25>()
        gain = ConstantOfShape<value=float[1] {{1}}>(width) n = LayerNormalization(x, gain)
        packed = MatMul(n, qkv) q, k, v = Split<axis=2, num_outputs=3>(packed)
        q4 = Reshape(q, heads) k4 = Reshape(k, heads) v4 = Reshape(v, heads)
        s = Einsum<equation="bihd,bjhd->bhij">(q4, k4) scaled = Mul(s, scale)
        low = ConstantOfShape<value=float[1] {{-1e9}}>(square) mask = Trilu(low, one) masked = Add(scaled, mask)
        p = Softmax(masked) vt = Transpose<perm=[0,2,1,3]>(v4) a = MatMul(p, vt)
        at = Transpose<perm=[0,2,1,3]>(a) joined = Reshape(at, whole) mixed = MatMul(joined, mix) h = Add(x, mixed)
        u = MatMul(h, up) g = Gelu(u) d = MatMul(g, down) y = Add(h, d)
    """

    @staticmethod
    def pytorch(x, qkv, mix, up, down):
        q, k, v = (each.view(HEAD_SHAPE).transpose(1, 2) for each in (F.layer_norm(x, [WIDTH]) @ qkv).chunk(3, -1))
        h = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2) @ mix
        return h + F.gelu(h @ up) @ down

    @staticmethod
    def jax(x, qkv, mix, up, down):
        q, k, v = (each.reshape(HEAD_SHAPE) for each in jnp.split(jax.nn.standardize(x) @ qkv, 3, -1))
        scores = jnp.einsum("bihd,bjhd->bhij", q, k) * 0.25
        shares = jax.nn.softmax(jnp.where(jnp.tril(jnp.ones((LENGTH, LENGTH), bool)), scores, -jnp.inf))
        h = x + jnp.einsum("bhij,bjhd->bihd", shares, v).reshape(x.shape) @ mix
        return h + jax.nn.gelu(h @ up, approximate=False) @ down


@pytest.mark.parametrize("network", [Mlp, Cnn, Block])
def test_macs_and_fused_bytes_agree(tmp_path, write, network):
    random = np.random.default_rng(0)
    x = random.standard_normal(network.shape, np.float32)
    weights = {name: random.standard_normal(shape, np.float32) / 8 for name, *shape in network.weights}
    tensors, arrays = [torch.from_numpy(w) for w in weights.values()], [jnp.asarray(w) for w in weights.values()]
    path = save(tmp_path, f"float{list(network.shape)} x", network.onnx, **weights)
    reports = [
        solbound.analyze(lambda x: network.pytorch(x, *tensors), (torch.from_numpy(x),), "h100-sxm"),
        solbound.analyze(lambda x: network.jax(x, *arrays), (jnp.asarray(x),), "h100-sxm"),
        solbound.analyze(path, hw="h100-sxm"),
    ]
    lowered = jax.jit(lambda x, params: network.jax(x, *params)).lower(x, arrays)
    texts = {"a.hlo": lowered.as_text("hlo"), "a.mlir": lowered.as_text(debug_info=True)}
    reports += [solbound.analyze(write(name, text), hw="h100-sxm") for name, text in texts.items()]
    y = network.pytorch(torch.from_numpy(x), *tensors).numpy()
    fused_bytes = sum(each.nbytes for each in (x, y, *weights.values()))
    found = [(each["work"]["macs"], each["bounds"]["fused"]["bytes"]) for each in (r.to_dict() for r in reports)]
    assert found == [(network.macs, fused_bytes)] * 5
