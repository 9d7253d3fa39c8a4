"""Healthy models. Each function returns the arguments of ``etdebug.run``."""

import collections

import torch
from torch import nn
from torch._higher_order_ops import map as map_over
from torch._higher_order_ops import scan
from torch.export import Dim, export
from torch.nn import functional as F

HEALTHY = {}


class Fn(nn.Module):
    """A function as a module. The function gets the module first if there are ``members``."""

    def __init__(self, function, buffers=None, **members):
        super().__init__()
        self.function, self.wants_self = function, bool(members or buffers)
        for name, member in members.items():
            setattr(self, name, member)
        for name, buffer in (buffers or {}).items():
            self.register_buffer(name, buffer)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs) if self.wants_self else self.function(*args, **kwargs)


class Chain(nn.Module):
    def forward(self, x):
        a = x.sin()
        b = a.relu()
        c = b.cos()
        return c.exp()


def ramp(*shape):
    count = torch.Size(shape).numel()
    return (torch.linspace(-2, 2, count) + torch.arange(count).remainder(3) / 7).view(shape)


def case(model, *inputs, **options):
    return {"model": model, "inputs": inputs, **options}


def chain(**options):
    return case(Chain(), ramp(2, 3), **options)


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    norm.running_mean.copy_(ramp(channels))
    norm.running_var.fill_(3.0)
    return norm


def conv_norm_relu(**options):
    layers = collections.OrderedDict(conv=nn.Conv2d(2, 3, 2), norm=batch_norm(3), relu=nn.ReLU())
    return case(nn.Sequential(layers), ramp(1, 2, 4, 4), **options)


def healthy(function):
    HEALTHY[function.__name__] = function
    return function


@healthy
def mlp():
    return case(nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2)), ramp(2, 3))


@healthy
def cnn():
    return conv_norm_relu()


@healthy
def forked():
    def forward(self, x):
        hidden = self.layer(x)
        return hidden.sigmoid().cumsum(1), hidden.relu().cumsum(0)

    return case(Fn(forward, layer=nn.Linear(3, 4)), ramp(2, 3))


@healthy
def two_methods():
    inputs = (ramp(2, 3),)
    return case({"first": export(Fn(lambda x: x.sin().tanh()), inputs), "second": export(Fn(torch.exp), inputs)})


@healthy
def forward_and_another():
    inputs = (ramp(2, 3),)
    return case({"forward": export(Chain(), inputs), "project": export(nn.Linear(3, 2), inputs)})


@healthy
def lone_method():
    return case({"infer": export(Chain(), (ramp(2, 3),))})


@healthy
def exported_sequential():
    return case(export(nn.Sequential(nn.Linear(3, 2), nn.Tanh()), (ramp(2, 3),)))


@healthy
def branches():
    return case(Fn(lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,)).exp()), ramp(2, 3))


@healthy
def nested_branches():
    def inner(t):
        return torch.cond(t.amax() > t.amin(), lambda u: u.sigmoid(), lambda u: u.cos(), (t,))

    return case(Fn(lambda flag, x: torch.cond(flag, inner, lambda t: t * t, (x,))), torch.tensor(True), ramp(2, 3))


@healthy
def mapped():
    return case(Fn(lambda xs, y: map_over(lambda x, t: (x + t).sin(), xs, y).cos()), ramp(200, 30), ramp(30))


@healthy
def scanned():
    def step(carry, x):
        total = carry + x
        return total, total.sin()

    return case(Fn(lambda start, xs: scan(step, start, xs)), ramp(3), ramp(4, 3))


@healthy
def dynamic_batch():
    class Flatten(nn.Module):
        def forward(self, x):
            return x.view(x.shape[0] * 3).sigmoid() + x.shape[0]

    return case(Flatten(), ramp(4, 3), dynamic_shapes={"x": {0: Dim("batch", max=16)}})


@healthy
def keywords():
    return case(
        Fn(lambda x, *, scale, shift: x * scale + shift), ramp(3), kwargs={"shift": ramp(3) * 3, "scale": -ramp(3)}
    )


@healthy
def nested_inputs():
    return case(
        Fn(lambda pair, named: {"sum": pair[0] + pair[1] * named["k"]}), [ramp(3), ramp(3) * 2], {"k": -ramp(3)}
    )


@healthy
def scalar_inputs():
    return case(Fn(lambda x, times, flag, nothing: (x * times).relu() if flag else x), ramp(3), 2, True, None)


@healthy
def ordered_dict_output():
    return case(Fn(lambda x: collections.OrderedDict(low=x.amin(), high=x.amax())), ramp(4))


@healthy
def multi_output_operators():
    return case(Fn(lambda x: (*x.topk(2), x.split(1)[1].sin(), x.max(1).values, x.unbind(1)[2])), ramp(2, 3))


@healthy
def ties():
    return case(Fn(lambda x: x.gather(1, x.topk(3).indices) + x.topk(3).indices), torch.ones(2, 40))


@healthy
def cache():
    def forward(self, x, position):
        self.rows.index_copy_(0, position, x)
        return self.rows.sum(0).cos()

    return case(Fn(forward, buffers={"rows": torch.zeros(4, 2)}), ramp(1, 2), torch.tensor([1]))


@healthy
def state_that_starts_nonzero():
    return case(Fn(lambda self, x: self.total.add_(x).sin(), buffers={"total": torch.ones(3)}), ramp(3))


@healthy
def cache_from_trainable_weights():
    def forward(self, x):
        self.last.copy_(self.layer(x))
        return self.last.tanh()

    return case(Fn(forward, buffers={"last": torch.zeros(2, 3)}, layer=nn.Linear(3, 3)), ramp(2, 3))


@healthy
def in_place():
    return case(Fn(lambda x: x.sin().add_(x).relu_().mul_(3)), ramp(2, 3))


@healthy
def mutated_input():
    return case(Fn(lambda x: x.mul_(2).cos()), ramp(2, 3))


@healthy
def views():
    return case(Fn(lambda x: x.view(3, 2).view(6).sin().view(1, 6).t()[1:].squeeze(1)), ramp(2, 3))


@healthy
def only_a_view():
    return case(Fn(lambda x: x.view(6)), ramp(2, 3))


@healthy
def identity():
    return case(nn.Identity(), ramp(2, 3))


@healthy
def tied_weights():
    embedding, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
    head.weight = embedding.weight
    return case(nn.Sequential(embedding, head), torch.tensor([[1, 4]]))


@healthy
def integers():
    return case(Fn(lambda x: (x * 3 + 1).remainder(4).argmax()), torch.arange(6, dtype=torch.int32))


@healthy
def booleans():
    return case(
        Fn(lambda x, mask: torch.where(mask & (x > 0), x, -x).sum()), ramp(4), torch.tensor([1, 0, 1, 1]).bool()
    )


@healthy
def half():
    return case(nn.Sequential(nn.Linear(3, 2), nn.ReLU()).half(), ramp(2, 3).half())


@healthy
def bfloat16():
    return case(Fn(lambda x: (x * x + x).float()), ramp(2, 3).bfloat16())


@healthy
def doubles():
    return case(Fn(lambda x: x.sin().cumsum(0)), ramp(4).double())


@healthy
def empty_tensor():
    return case(Fn(lambda x, y: (x.sin(), y.cos())), torch.zeros(0, 3), ramp(3))


@healthy
def infinities():
    def forward(x):
        masked = x.masked_fill(torch.ones(3, 3).triu(1).bool(), -torch.inf)
        return masked.softmax(-1), x.log()

    return case(Fn(forward), ramp(3, 3))


@healthy
def channels_last():
    return case(Fn(lambda x: (x + x) * x), ramp(1, 3, 2, 2).contiguous(memory_format=torch.channels_last))


@healthy
def channels_last_convolution():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU())
    return case(model, ramp(1, 2, 4, 4).contiguous(memory_format=torch.channels_last))


@healthy
def none_output():
    return case(Fn(lambda x: (x.sin(), None)), ramp(3))


@healthy
def number_output():
    return case(Fn(lambda x: (x.sin(), x.shape[0])), ramp(3))


@healthy
def transposed_input():
    return case(Fn(lambda x: x.sin() * x), ramp(2, 3).t())


@healthy
def data_dependent_shape():
    return case(Fn(lambda x: x.nonzero().float().sum()), ramp(5))


@healthy
def large_activations():
    return case(nn.Sequential(nn.Conv2d(2, 16, 1), nn.ReLU(), nn.Conv2d(16, 2, 1)), ramp(1, 2, 400, 400))


@healthy
def large_numbers():
    return case(nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.Linear(64, 3)), ramp(2, 64) * 1e6)


@healthy
def random_numbers():
    return case(Fn(lambda x: (x.sin() + torch.rand(2, 3)).cos()), ramp(2, 3))


@healthy
def training_mode():
    return case(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()).train(), ramp(2, 3))


@healthy
def weight_norm():
    return case(nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), ramp(2, 3))


@healthy
def multi_head_attention():
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    return case(Fn(lambda self, x: self.attention(x, x, x)[0], attention=attention), ramp(1, 3, 8))


@healthy
def transformer_layer():
    return case(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), ramp(1, 3, 8))


@healthy
def lstm():
    return case(nn.LSTM(3, 4), ramp(2, 1, 3))


@healthy
def upsampling():
    return case(Fn(lambda x: F.pad(F.interpolate(x, scale_factor=2.0), (1, 1)).mean((2, 3))), ramp(1, 2, 3, 3))


@healthy
def normalisations():
    return case(nn.Sequential(nn.GroupNorm(1, 2), nn.Hardswish(), nn.RMSNorm(3), nn.LogSoftmax(-1)), ramp(1, 2, 3))


@healthy
def factories():
    return case(Fn(lambda x: torch.cat([x + torch.arange(3), torch.zeros_like(x), x.new_full((3,), 2.0)])), ramp(3))


@healthy
def einsum():
    return case(Fn(lambda x, y: torch.einsum("bij,bjk->bik", x, y).floor()), ramp(2, 3, 4), ramp(2, 4, 3))


@healthy
def quantized():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, inputs = mlp().values()
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(xnnpack_quantizer.get_symmetric_quantization_config())
    observed = prepare_pt2e(export(model.eval(), inputs).module(), quantizer)
    observed(*inputs)
    return case(convert_pt2e(observed), *inputs)
