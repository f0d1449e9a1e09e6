"""A step on an embedding table touches only the rows that have a gradient."""

import pytest
import torch
from torch import nn

import solbound

IDS = torch.tensor([[4, 1, 7], [7, 0, 2]])
ROWS_BYTES = 6 * 8 * 4


def report(target, *args, **options):
    return solbound.analyze(target, args, hw="h100-sxm", **options).to_dict()


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(("optimizer", "tables"), [("sgd", 1), ("adamw", 3)])
def test_the_built_in_step(kind, optimizer, tables):
    found = report(kind(10_000, 8, sparse=True), IDS, train=optimizer)
    assert 2 * tables * ROWS_BYTES <= found["bounds"]["fused"]["bytes"] < (2 * tables + 1) * ROWS_BYTES


@pytest.mark.parametrize(("optimizer", "is_sparse", "wide"), [("sgd", False, 1), ("sgd", True, 1), ("adamw", True, 3)])
def test_master_weights_are_updated_by_rows_too(optimizer, is_sparse, wide):
    table = nn.Embedding(10_000, 8, sparse=is_sparse, dtype=torch.bfloat16)
    found = report(table, IDS, train=optimizer, master="fp32")
    assert (2 * wide + 1) * ROWS_BYTES <= found["bounds"]["fused"]["bytes"] < (2 * wide + 2) * ROWS_BYTES


@pytest.mark.parametrize(("kind", "tables"), [("SGD", 1), ("Adagrad", 2), ("SparseAdam", 3)])
@pytest.mark.parametrize("has_run", [False, True])
def test_a_step_of_the_users(kind, tables, has_run):
    table = nn.Embedding(10_000, 8, sparse=True)
    optimizer = getattr(torch.optim, kind)(table.parameters(), lr=0.1)

    def step(ids):
        optimizer.zero_grad()
        table(ids).square().sum().backward()
        optimizer.step()

    if has_run:
        step(IDS)
    # The gradient's rows stay behind as well.
    assert (
        (2 * tables + 1) * ROWS_BYTES <= report(step, IDS)["bounds"]["fused"]["bytes"] < (2 * tables + 2) * ROWS_BYTES
    )


def test_sparse_adam_gives_the_values_of_pytorchs():
    table = nn.Embedding(9, 3, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        table(IDS).square().sum().backward()
        optimizer.step()

    step()
    assert solbound.validate(step, (), mode="whole").passed


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_of_embeddings_trains_only_its_rows(mode):
    ids, offsets = torch.tensor([4, 1, 7, 7, 0, 2]), torch.tensor([0, 2, 2, 5])
    small = nn.EmbeddingBag(9, 3, mode=mode, padding_idx=1)
    shares = torch.rand(6, requires_grad=True) if mode == "sum" else None
    assert solbound.validate(lambda: small(ids, offsets, shares).square().sum().backward(), ()).passed
    large = nn.EmbeddingBag(100_000, 8, mode=mode, sparse=mode != "max", device="meta")
    found = report(large, ids, offsets, train="sgd")
    assert found["coverage"]["opaque"] == []
    assert found["bounds"]["fused"]["bytes"] < 1000
