"""What programs do to gradients, optimizers and models: paramux.torch does the same, or says so."""

import contextlib
import copy
import pickle
import warnings

import pytest
import torch
from harness import write
from test_torch import IDS, assert_same_rows, pair, torchrun
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

import paramux
import paramux.torch

pytestmark = pytest.mark.filterwarnings("error:paramux")


class Model(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.dense = embedding, nn.Linear(3, 2)

    def forward(self, ids=IDS):
        return (self.dense(self.embedding(ids)) - 1).square().sum() / 4

    def twice(self):
        self().backward()
        self(IDS + 1).backward()

    def gradients(self, loss, **options):
        return torch.autograd.grad(loss, list(self.parameters()), **options)


def assert_twins_agree(loop, make=torch.optim.SGD, rule="sgd", **settings):
    """Three rounds of `loop` give the same rows, dense weights and results on both kinds."""
    torch.manual_seed(1)
    embeddings = pair(optimizer=rule, padding_idx=5)
    first = embeddings[0].weight.detach().clone()
    models, results = [Model(it) for it in embeddings], [[], []]
    for model, found in zip(models, results, strict=True):
        optimizer = make(model.parameters(), lr=0.05, **settings)
        for _ in range(3):
            optimizer.zero_grad()
            found.append(loop(model, optimizer))
    assert (embeddings[0].weight - first).abs().max() > 1e-3
    assert_same_rows(*embeddings)
    torch.testing.assert_close(*(it.dense.weight for it in models))
    torch.testing.assert_close(*results)


def plain(model, optimizer):
    model().backward()
    optimizer.step()


def closure(model, optimizer):
    optimizer.step(closure=lambda: model().backward())


def grad_after_backward(model, optimizer):
    model().backward()
    model.gradients(model(IDS + 1))
    optimizer.step()


def grad_before_backward(model, optimizer):
    model.gradients(model(IDS + 1))
    optimizer.step()
    plain(model, optimizer)


def grad_assigned(model, optimizer):
    gradients = model.gradients(model())
    model.gradients(model(IDS + 1))
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        parameter.grad = 0.5 * gradient
    model(IDS + 2).backward()
    optimizer.step()


def grad_copied(model, optimizer):
    model().backward()
    for parameter, gradient in zip(
        model.parameters(), model.gradients(model(IDS + 1)), strict=True
    ):
        parameter.grad.copy_(gradient)
    optimizer.step()


def gradient_penalty(model, optimizer):
    loss = model()
    penalty = sum(it.pow(2).sum() for it in model.gradients(loss, create_graph=True))
    (loss + penalty / 20).backward()
    optimizer.step()
    return penalty


def backward_twice(model, optimizer):
    loss = model()
    loss.backward(retain_graph=True)
    loss.backward(inputs=[model.dense.weight], retain_graph=True)
    loss.backward()
    sum(0 * it.sum() for it in model.parameters()).backward()
    optimizer.step()


def failed_backward(model, optimizer):
    early = model.dense.bias * 1  # Its backward comes between those of the two lookups.
    first, middle = model(), model.dense.bias * 1
    middle.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (early.sum() + first + middle.sum() + model(IDS + 2)).backward()
    model.zero_grad()
    plain(model, optimizer)


def clipped_between_passes(model, optimizer):
    for ids in (IDS, IDS + 1):
        model(ids).backward()
        clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()


def clipped_by_hand(model, optimizer):
    model.twice()
    for parameter in model.parameters():
        parameter.grad /= 2
        parameter.grad.data.clamp_(-0.3, 0.3)
        parameter.grad = parameter.grad.clamp(min=-0.2)
        parameter.grad.data = parameter.grad.data.clamp(max=0.1)
    found = [(it.grad.data.norm(2), it.grad.abs().max()) for it in model.parameters()]
    optimizer.step()
    return found


def clipped_in_hooks(model, optimizer):
    with contextlib.ExitStack() as hooks:
        for parameter in model.parameters():
            hooks.enter_context(parameter.register_hook(lambda it: it.clamp(-0.1, 0.1) * 2))
        model.twice()
    optimizer.step()


def clipped_in_the_optimizers_hook(model, optimizer):
    with optimizer.register_step_pre_hook(lambda *_: clip_grad_value_(model.parameters(), 0.1)):
        plain(model, optimizer)


def clipped_as_accumulated(model, optimizer):
    def clip(parameter):
        parameter.grad.clamp_(-0.1, 0.1)

    with contextlib.ExitStack() as hooks:
        for parameter in model.parameters():
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(clip))
        model.twice()
    optimizer.step()


def unscaled_and_clipped(model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for factor in (1, 1e38, 1):  # The second step overflows.
        optimizer.zero_grad(set_to_none=factor == 1)
        scaler.scale(model() * factor).backward()
        scaler.unscale_(optimizer)
        clip_grad_norm_(model.parameters(), 1)
        clip_grad_value_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def checkpointed(model, optimizer):
    one = torch.ones((), requires_grad=True)
    nested = checkpoint(lambda it: it * model(IDS + 1), one, use_reentrant=True)
    (nested + checkpoint(model, IDS, use_reentrant=False) + model(IDS + 2)).backward()
    clip_grad_norm_(model.parameters(), 1)
    optimizer.step()


def compiled(model, optimizer):
    torch.compile(model, backend="aot_eager")(IDS).backward()
    clip_grad_norm_(model.parameters(), 1)
    torch.compile(optimizer.step, backend="aot_eager")()


def cast_between_steps(model, optimizer):
    model.double().twice()
    model.float()
    clip_grad_value_(model.parameters(), 0.1)
    optimizer.step()


@pytest.mark.parametrize(
    "loop",
    [
        grad_after_backward,
        grad_before_backward,
        grad_assigned,
        grad_copied,
        gradient_penalty,
        backward_twice,
        failed_backward,
        clipped_between_passes,
        clipped_by_hand,
        clipped_in_hooks,
        clipped_in_the_optimizers_hook,
        clipped_as_accumulated,
        unscaled_and_clipped,
        checkpointed,
        compiled,
        cast_between_steps,
    ],
)
def test_a_loop_has_the_effect_that_it_has_in_pytorch(loop):
    assert_twins_agree(loop)


@pytest.mark.parametrize("foreach", [None, False, True])
@pytest.mark.parametrize(
    ("clip", "limits"),
    [(clip_grad_value_, [0.1]), *((clip_grad_norm_, [0.5, p]) for p in (1, 2, torch.inf))],
)
def test_clipping_sees_the_summed_gradient_of_each_row(clip, limits, foreach):
    def loop(model, optimizer):
        model.twice()
        norm = clip(model.parameters(), *limits, foreach=foreach)
        optimizer.step()
        return norm

    assert_twins_agree(loop)


def test_a_float16_module_keeps_a_small_clipping_factor():
    theirs, ours = (it.half() for it in pair())
    for module in (theirs, ours):
        (1000 * module(IDS).float()).sum().backward()
        clip_grad_norm_(module.parameters(), 1)
        torch.optim.SGD(module.parameters(), lr=1).step()
    rows = torch.from_numpy(ours.table.pull(range(8)))
    torch.testing.assert_close(rows, theirs.weight.detach().float(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("loop", [plain, closure])
@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(
    ("make", "rule", "settings"),
    [
        (torch.optim.SGD, "sgd", {}),
        (torch.optim.SGD, "momentum", {"momentum": 0.9}),
        (torch.optim.Adagrad, "adagrad", {}),
        (torch.optim.Adam, "adam", {}),
    ],
)
def test_each_rule_matches_every_form_of_its_optimizer(make, rule, settings, form, maximize, loop):
    assert_twins_agree(loop, make, rule, maximize=maximize, **form, **settings)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "foreach": True}),
        (torch.optim.Adam, {"weight_decay": 0.5, "foreach": True, "maximize": True}),
        (torch.optim.RMSprop, {"foreach": True}),
        (torch.optim.LBFGS, {}),
    ],
)
def test_with_a_closure_rows_take_one_step_of_their_own_rule(make, settings):
    module = paramux.torch.Embedding(1, optimizer="sgd", init=0)
    dense = nn.Parameter(torch.ones(1))
    optimizer = make([module.anchor, dense], lr=0.125, **settings)

    def evaluate():
        optimizer.zero_grad()
        loss = module(torch.tensor(7)).sum() + dense.square().sum()
        loss.backward()
        return loss.detach()

    warnings.filterwarnings("ignore", "paramux: the rows of .* do not follow")
    for _ in range(4):
        optimizer.step(evaluate)
    assert module.table.pull(7) == (0.5 if settings.get("maximize") else -0.5)
    assert dense != 1


@pytest.mark.parametrize(
    ("make", "settings", "options", "named"),
    [
        (torch.optim.Adam, {}, {}, "Adam .they use Adagrad"),
        (torch.optim.AdamW, {}, {"optimizer": "adam"}, "weight_decay=0.01 .see the table's l2"),
        (torch.optim.Adam, {"betas": (0.5, 0.9)}, {"optimizer": "adam"}, "betas="),
        (torch.optim.Adagrad, {"lr_decay": 0.1}, {}, "lr_decay=0.1"),
        (torch.optim.SGD, {"momentum": 0.9}, {"optimizer": "sgd"}, "momentum=0.9"),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}, {"optimizer": "momentum"}, "nester"),
        (torch.optim.AdamW, {}, {"optimizer": "adagrad", "l2": 0}, None),
    ],
)
def test_settings_that_the_rows_do_not_follow_are_named_once(make, settings, options, named):
    model = Model(paramux.torch.Embedding(3, **options))
    optimizer = make(model.parameters(), **settings)
    with pytest.warns(UserWarning, match=named) if named else contextlib.nullcontext():
        plain(model, optimizer)
    plain(model, optimizer)
    assert model.embedding.table.count() == 4


def test_what_cannot_reach_the_rows_is_named_and_does_them_no_harm():
    def noisy(model, optimizer):
        model().backward()
        if hasattr(model.embedding, "anchor"):
            with pytest.warns(UserWarning, match="add_ does not see or change"):
                model.embedding.anchor.grad.add_(0.01)
        optimizer.step()

    assert_twins_agree(noisy)
    model = Model(paramux.torch.Embedding(3))
    anchor, optimizer = model.embedding.anchor, torch.optim.Adagrad(model.parameters())
    model().backward()
    with pytest.warns(UserWarning, match="sub_ does not see or change"), torch.no_grad():
        anchor -= 0.1 * anchor.grad
    with pytest.warns(UserWarning, match="does not change its rows"):
        model()
    optimizer.step()
    anchor.grad = torch.ones(1)
    with pytest.warns(UserWarning, match="has none for its rows"):
        optimizer.step()
    with pytest.warns(UserWarning, match=r"not trained in eval\(\)"):
        plain(model.eval(), optimizer)


@pytest.mark.parametrize("options", [{}, {"beta1": 0.9}])
def test_a_momentum_that_a_scheduler_cycles_is_named_once(options):
    model = Model(paramux.torch.Embedding(3, optimizer="momentum", **options))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 4)
    for step in range(4):
        with pytest.warns(UserWarning, match="momentum") if step == 1 else contextlib.nullcontext():
            plain(model, optimizer)
        scheduler.step()


@pytest.mark.parametrize(("l2", "warns"), [(None, True), (0.1, True), (0, False)])
def test_a_weight_decay_that_is_set_later_is_named(l2, warns):
    model = Model(paramux.torch.Embedding(3, l2=l2))
    optimizer = torch.optim.Adagrad(model.parameters())
    plain(model, optimizer)
    optimizer.param_groups[0]["weight_decay"] = 0.5
    with pytest.warns(UserWarning, match="weight_decay") if warns else contextlib.nullcontext():
        plain(model, optimizer)


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.data.clamp_(-0.1, 0.1),
        lambda p: p.data.mul_(0.9),
        lambda p: setattr(p, "data", p.data * 0.9),
        torch.no_grad()(lambda p: torch._foreach_mul_([p], 0.9)),
        nn.init.zeros_,
    ],
)
def test_a_change_of_the_parameter_that_leaves_it_zero_is_named_each_time(change):
    model = Model(paramux.torch.Embedding(3))
    optimizer = torch.optim.Adagrad(model.parameters())
    for _ in range(2):
        change(model.embedding.anchor)
        with pytest.warns(UserWarning, match="does not change its rows"):
            plain(model, optimizer)
        model.double().float().to("cpu").share_memory()
        model.embedding.anchor.data.norm()
        plain(model, optimizer)
    model().backward()
    change(model.embedding.anchor)
    with pytest.warns(UserWarning, match="does not change its rows"):
        optimizer.step()


def trained(**options):
    model = Model(paramux.torch.Embedding(3, **options))
    plain(model, torch.optim.Adagrad(model.parameters()))
    model.zero_grad()
    return model


@pytest.mark.parametrize("rows_first", [False, True])
def test_a_state_dict_with_save_and_load_restores_the_model_in_silence(rows_first):
    old, new = trained(), Model(paramux.torch.Embedding(3))
    saving = [
        lambda: torch.save(old.state_dict(), "dense.pt"),
        lambda: old.embedding.save("rows"),
    ]
    loading = [
        lambda: new.load_state_dict(torch.load("dense.pt")),
        lambda: new.embedding.load("rows"),
    ]
    for calls in (saving, loading):
        for call in reversed(calls) if rows_first else calls:
            call()
    for model in (old, new):
        plain(model, torch.optim.Adagrad(model.parameters()))
    assert old() == new()


def test_a_state_dict_alone_is_said_to_lack_the_rows():
    old, new = trained(), Model(paramux.torch.Embedding(3))
    state = old.state_dict()
    for model in (old, new):
        model.load_state_dict(state)
        with pytest.warns(UserWarning, match="did not restore the rows"):
            model.eval()()
    with pytest.warns(UserWarning, match=r"state_dict\(\) lacks the rows"):
        plain(old.train(), torch.optim.Adagrad(old.parameters()))
    old.state_dict()
    last = [old]
    del old
    with pytest.warns(UserWarning, match=r"state_dict\(\) lacks the rows"):
        last.clear()


def test_a_state_dict_is_enough_only_while_a_named_table_has_its_rows(serve):
    servers = serve().endpoint
    old = trained(name="kept", servers=paramux.torch.connect(servers))
    new, empty = (
        Model(paramux.torch.Embedding(3, name=name, servers=servers)) for name in ("kept", "other")
    )
    for model in (new, empty):
        model.load_state_dict(old.state_dict(), assign=True)
    assert old() == new()
    with pytest.warns(UserWarning, match="did not restore the rows"):
        empty()


@pytest.mark.parametrize(
    "export",
    [
        lambda model: torch.onnx.export(model, (IDS,), "model.onnx", dynamo=False),
        lambda model: torch.onnx.export(model, (IDS,), "model.onnx", dynamo=True),
        lambda model: torch.jit.trace(model, IDS),
        lambda model: torch.export.export(model, (IDS,)),
        lambda model: make_fx(model)(IDS),
    ],
    ids=["onnx", "onnx-dynamo", "trace", "export", "make_fx"],
)
def test_tracing_and_exporting_are_refused(export):
    model = trained()
    before = model()
    with pytest.raises(Exception, match="cannot be traced or exported"):
        export(model)
    model.embedding.save("rows")  # Exporters take a state dict.
    assert model() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_copies_are_refused(duplicate):
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        duplicate(trained())


RANKS_SCRIPT = """
import pytest, torch, torch.distributed as dist, paramux.torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
dist.init_process_group("gloo")
rank, ids = dist.get_rank(), torch.tensor([1])

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.always = paramux.torch.Embedding(1, optimizer="sgd", init=0)
        self.rarely = paramux.torch.Embedding(1, optimizer="sgd", init=0)
        self.dense = torch.nn.Parameter(torch.zeros(1))
    def forward(self, users):
        rare = 8 * self.rarely(ids) if rank in users else 0
        return ((1 + 2 * rank) * self.always(ids) + rare + 4 * self.dense).sum()

def step_moves(*wanted):
    optimizer.step()
    optimizer.zero_grad()
    found = [-it.table.pull(1).item() for it in (model.always, model.rarely)]
    moved, before[:] = [now - then for now, then in zip(found, before)], found
    assert moved == pytest.approx(wanted, abs=1e-5), moved

for view in (False, True):
    model, before = Model(), [0, 0]
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    wrapped = torch.nn.parallel.DistributedDataParallel(
        model, find_unused_parameters=True, gradient_as_bucket_view=view
    )
    for users in ([0], [0], [1]):
        wrapped(users).backward()
    step_moves(6, 12)
    with wrapped.no_sync():
        wrapped([0]).backward()
    wrapped([1]).backward()
    step_moves(4, 8)
    for set_to_none in (True, False):
        wrapped([0, 1]).backward()
        optimizer.zero_grad(set_to_none)  # as after a step that a GradScaler skipped
        wrapped([1]).backward()
        step_moves(2, 4)
    wrapped([0, 1]).backward()
    with pytest.warns(UserWarning, match="with several ranks.*leaves out"):
        assert clip_grad_norm_(model.parameters(), 2) == 4
    wrapped([0, 1]).backward()
    step_moves(1 + 2, 4 + 8)
    wrapped([0, 1]).backward()
    with pytest.warns(UserWarning, match="with several ranks.*before their averaging"):
        clip_grad_value_(model.parameters(), 2)
    step_moves(1.5, 2)
print("done")
dist.destroy_process_group()
"""


def test_ranks_accumulate_discard_and_clip():
    assert torchrun(write("ranks.py", [RANKS_SCRIPT])).stdout.count("done") == 2
