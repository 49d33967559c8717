"""`torch.compile` with our back end, and exported programs, against PyTorch."""

import numpy as np
import pytest

import iree_fusion_ext as fusion

torch = pytest.importorskip("torch", reason="the extra `zoo` is not installed")
pytest.importorskip("onnxscript", reason="the extra `zoo` is not installed")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The programs that have been compiled."""
    found, compile_str = [], fusion.compile_str

    def noted(model, **keywords):
        found.append(model)
        return compile_str(model, fallback=False, **keywords)

    monkeypatch.setattr(fusion, "compile_str", noted, raising=False)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield found


def ours(model, **keywords):
    return torch.compile(model, backend="iree_fusion", fullgraph=True, **keywords)


def assert_alike(compiled, model, *inputs):
    torch.testing.assert_close(compiled(*inputs), model(*inputs), atol=1e-5, rtol=1e-4)


def network():
    return torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.BatchNorm1d(9), torch.nn.GELU()).eval()


def test_one_build_takes_every_size(builds):
    compiled = ours(model := network(), dynamic=True)
    with torch.inference_mode():
        for rows in (4, 7, 33):
            assert_alike(compiled, model, torch.randn(6, rows).T.contiguous())
    assert len(builds) == 1


CHANGES = {
    "in place": lambda model: model[0].bias.add_(1),
    "through data": lambda model: model[0].weight.data[3, 2].add_(5),
    "through numpy": lambda model: model[0].weight.detach().numpy().fill(0.5),
    "new data": lambda model: setattr(model[0].weight, "data", torch.randn(9, 6)),
    "new parameter": lambda model: setattr(model[0], "weight", torch.nn.Parameter(torch.randn(9, 6))),
    "buffer": lambda model: model[1].running_var.mul_(3),
    "checkpoint": lambda model: model.load_state_dict(network().state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_never_stale(change):
    compiled, x = ours(model := network()), torch.randn(4, 6)
    before = compiled(x)
    CHANGES[change](model)
    assert_alike(compiled, model, x)
    assert not torch.equal(before, compiled(x))


LOANS = {
    "numpy": lambda model: model[0].weight.detach().numpy(),
    "dlpack": lambda model: np.from_dlpack(model[0].weight.detach()),
    "dlpack, a buffer": lambda model: np.from_dlpack(model[1].running_mean),
}


@pytest.mark.parametrize("loan", LOANS)
def test_a_weight_that_another_library_holds_is_read_on_each_call(builds, loan):
    compiled, x = ours(model := network()), torch.randn(4, 6)
    array = LOANS[loan](model)
    for _ in range(2):
        assert_alike(compiled, model, x)
        array += 3
    assert len(builds) == 1


def test_weights_that_only_pytorch_holds_are_compiled_in(builds):
    model, x = torch.nn.Linear(6, 9), torch.randn(4, 6)
    with torch.enable_grad():
        held = model.state_dict(), model(x.requires_grad_())
    torch.testing.assert_close(ours(model)(x.detach()), held[1])
    assert len(builds[0].graph_signature.user_inputs) == 1


def test_a_weight_that_keeps_changing_becomes_an_input(builds):
    compiled = ours(model := network())
    for _ in range(6):
        model[0].weight.mul_(1.5)
        assert_alike(compiled, model, torch.randn(4, 6))
    assert len(builds) == 3


def test_mapped_weights_are_compiled_in_and_watched(tmp_path, builds):
    torch.save(network().state_dict(), tmp_path / "weights.pt")
    (model := network()).load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    assert_alike(compiled := ours(model), model, x := torch.randn(4, 6))
    assert len(builds[0].graph_signature.user_inputs) == 1
    model[0].weight.data.neg_()
    assert_alike(compiled, model, x)


def test_two_modules_of_one_class_keep_their_own_weights(builds):
    pairs = [(ours(model), model) for model in (network(), network())]
    for pair in pairs * 2:
        assert_alike(*pair, torch.randn(4, 6))
    assert len(builds) == 2


def test_a_call_that_needs_gradients_is_refused():
    with torch.enable_grad(), pytest.raises(fusion.FusionError, match="no gradients"):
        ours(network())(torch.randn(4, 6))


def test_changes_in_place_reach_the_inputs_and_the_buffers():
    def run(wrap):
        torch.manual_seed(0)
        model, x = network().train(), torch.randn(4, 6)
        step = wrap(lambda x: model(x.mul_(2)))
        return step(x), step(x), x, model.state_dict()

    torch.testing.assert_close(run(ours), run(lambda function: function), atol=1e-5, rtol=1e-4)


def test_results_that_are_views_stay_views():
    def views(x):
        y = x.exp()
        return x.T[1:], y, y[:, 1], x.shape[0] * 2

    compiled = ours(views, dynamic=True)
    for rows in (4, 5):
        assert_alike(compiled, views, x := torch.randn(rows + 1, 3)[1:])
        of_x, y, of_y, _ = compiled(x)
        x.zero_(), y.zero_()
        assert not of_x.any() and not of_y.any()


def test_numbers_and_other_types():
    def scaled(x, count, flags):
        return (x * count).where(flags, 0), flags.sum()

    compiled = ours(scaled)
    for count in (2, 3, 4):
        assert_alike(compiled, scaled, torch.randn(5).bfloat16(), count, torch.randn(5) > 0)


def test_a_float_that_varies_becomes_an_input(builds):
    compiled = ours(lambda x, scale: (x * scale).softmax(0), dynamic=True)
    for scale in (0.5, 0.7, 1.9, -3.0):
        assert_alike(compiled, lambda x, scale: (x * scale).softmax(0), torch.randn(5), scale)
    assert len(builds) == 2


def test_a_float_keeps_the_sign_of_its_zero():
    compiled = ours(lambda x, scale: (x * scale).reciprocal(), dynamic=True)
    assert [compiled(torch.ones(3), scale)[0].item() for scale in (0.0, -0.0)] == [np.inf, -np.inf]


def test_a_graph_that_differs_from_pytorch_is_not_used(monkeypatch):
    from iree_fusion_ext.frontends import exported

    wrong = exported._decompositions() | {torch.ops.aten.sin.default: torch.cos}
    monkeypatch.setattr(exported, "_decompositions", lambda: wrong)
    with pytest.raises(fusion.FusionError, match="does not match PyTorch"):
        ours(torch.sin)(torch.randn(9))


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_operators_that_the_exporter_gets_wrong_are_decomposed():
    index = torch.tensor([0, 2, 2, 1, 0]).expand(1, 2, 7, 5)

    def results(x):
        return (
            F.avg_pool2d(x, 3, 2, 1, divisor_override=2),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            torch.ops.aten.upsample_bilinear2d(x, [10, 7], False, 1.5, 1.5),
            x.scatter_reduce(3, index, x * 3, "mean"),
            torch.linalg.norm(x[0, 0, 0], 2, keepdim=True),
            F.scaled_dot_product_attention(x[0], x[0], x[0], is_causal=True),
            F.scaled_dot_product_attention(x, x[:, :1], x[:, 1:], torch.ones(7, 7).tril(-2).bool(), enable_gqa=True),
            x.squeeze(1).amax() + x.var(1, keepdim=True),
            x.round().argsort(stable=True, descending=True),
        )

    outcome = fusion.verify(torch.export.export(Wrapped(results), (torch.randn(1, 2, 7, 5),)), fallback=False)
    assert outcome.ok and len(outcome.against_expected) == 9


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True), "gets it wrong"),
        (lambda x: F.cross_entropy(x[0, 0], torch.arange(7) % 5, label_smoothing=0.2), "label_smoothing"),
        (torch.fft.rfft, "complex"),
        (torch.lgamma, "lgamma is not supported"),
        (lambda x: x.add_(1) * 2, "in place"),
    ],
)
def test_what_cannot_be_right_is_refused(function, message):
    with pytest.raises(fusion.FusionError, match=message):
        fusion.compile_str(torch.export.export(Wrapped(function), (torch.randn(1, 2, 7, 5),)))


def test_each_function_takes_an_exported_program():
    model = network()
    exported = torch.export.export(model, (torch.randn(4, 6),), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    program = fusion.load(fusion.compile_file(exported))
    for x in (torch.randn(1, 6), torch.randn(9, 6)):
        np.testing.assert_allclose(program(input=x)[0], model(x), atol=1e-5)
    assert fusion.explain(exported).kernels
    assert fusion.bench(exported, seconds=0.01).results
    with pytest.raises(fusion.FusionError, match=r"torch\.export\.export"):
        fusion.compile_str(model)


class Branching(torch.nn.Module):
    def forward(self, x, more):
        if x.shape[0] > 5 and x.shape[1] % 3 == 0 and min(x.shape[0], 20) != more["y"].shape[0]:
            return x * 2
        return x + more["y"].sum()


def test_a_call_that_tracing_did_not_foresee_fails():
    auto = torch.export.Dim.AUTO
    example, shapes = (torch.ones(8, 9), {"y": torch.ones(4)}), ({0: auto, 1: auto}, {"y": {0: auto}})
    program = fusion.load(fusion.compile_str(torch.export.export(Branching(), example, dynamic_shapes=shapes)))
    np.testing.assert_array_equal(program(torch.ones(25, 6), torch.ones(25))[0], np.full((25, 6), 2))
    for rows, columns, length, message in [(5, 6, 4, r"\[0\] >"), (8, 7, 4, "% 3"), (25, 6, 20, "min")]:
        with pytest.raises(fusion.FusionError, match=f"exported for .*{message}"):
            program(torch.ones(rows, columns), torch.ones(length))


def test_declared_ranges_and_relations_are_checked():
    class Pair(torch.nn.Module):
        def forward(self, x, scale, y):
            return x * scale, y + 1

    rows = torch.export.Dim("rows", max=10)
    example, shapes = (torch.ones(4), 3, torch.ones(8)), ({0: rows}, None, {0: 2 * rows})
    program = fusion.load(fusion.compile_str(torch.export.export(Pair(), example, dynamic_shapes=shapes)))
    assert program(torch.ones(1), torch.ones(2))[0].tolist() == [3]
    with pytest.raises(fusion.FusionError, match="<= 10"):
        program(torch.ones(11), torch.ones(22))
    with pytest.raises(fusion.FusionError, match=r"2 ?\* ?x"):
        program(torch.ones(3), torch.ones(5))


def test_an_assertion_on_the_contents_is_kept():
    def first(x, count):
        torch._check((length := count.item()) >= 2)
        torch._check(length <= 6)
        return x[:length] * 2

    program = fusion.load(fusion.compile_str(torch.export.export(Wrapped(first), (torch.ones(9), torch.tensor(3)))))
    assert program(torch.ones(9), torch.tensor(5))[0].tolist() == [2] * 5
    with pytest.raises(fusion.FusionError, match="<= 6"):
        program(torch.ones(9), torch.tensor(7))
