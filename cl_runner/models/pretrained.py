"""A network from timm or Hugging Face under a new linear head, trained whole or through LoRA.

LoRA freezes BatchNorm's statistics along with the encoder's weights. A run's weights.pt holds the
whole model either way, and the checkpoint's weights are part of the run's name.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_runner.basics.ranges import Count
from cl_runner.data.digests import array_digest, file_digest, text_digest
from cl_runner.data.normalization import Normalization
from cl_runner.data.raw import listing
from cl_runner.errors import UserError
from cl_runner.models.adapters import call_attention_layers, fused_bias_blocks, unreached
from cl_runner.models.convolutional import fastest_safe_layout, image_shape
from cl_runner.projection.calls import Watch

# A model or its tokenizer may be made from the files in its folder that have these suffixes.
MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".pth", ".pt", ".txt", ".model")
TEXTS_AT_ONCE = 32


class Pretrained(nn.Module, ABC):
    """The base class of `Timm` and `Transformer`: an encoder, its adapters and a linear head."""

    is_large = True

    def __init__(
        self,
        encoder: nn.Module,
        num_features: int,
        num_outputs: int,
        lora_rank: int | None,
        lora_layers: list[str] | None,
    ) -> None:
        super().__init__()
        if lora_layers and not lora_rank:
            raise UserError("model.lora_layers needs a model.lora_rank.")
        self.encoder, self.is_adapted = encoder, lora_rank is not None
        self.head = nn.Linear(num_features, num_outputs)
        if lora_rank:
            _add_lora(encoder, lora_rank, lora_layers)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.encoder.modules() if self.is_adapted else ():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.eval()  # Its statistics are part of the frozen network.
        return self

    def check_adapters(self, x: Tensor) -> None:
        """Refuse LoRA on a layer that the network uses for `x` without using its adapter."""
        tensors = dict(self.named_parameters())
        adapters = {
            name.partition(".lora_B.")[0]: each
            for name, each in tensors.items()
            if ".lora_B." in name
        }
        missed = unreached(self, x, adapters) if adapters else []
        if not missed:
            return
        # A layer that is not used at all, such as a decoder's, does no harm beside working ones.
        weights = {name: tensors[f"{name}.base_layer.weight"] for name in missed}
        with torch.no_grad(), Watch(weights, keep_calls=False) as watch:
            self(x)
        bypassed = missed if len(missed) == len(adapters) else list(watch.uses)
        if bypassed:
            names = listing([name.removeprefix("encoder.") for name in bypassed], 3)
            raise UserError(
                f"LoRA cannot adapt {names}: an adapter there gets no gradient. The network reads "
                "the weight without calling the layer, or does not use its output. Name other "
                "layers in model.lora_layers."
            )

    @classmethod
    def digest(cls, checkpoint: str, pretrained: bool) -> str:
        """Return a hash of the checkpoint's contents, since its name may later mean others."""
        if (folder := Path(checkpoint).expanduser()).is_dir():
            files = [file for file in sorted(folder.iterdir()) if file.suffix in MODEL_SUFFIXES]
            return text_digest(" ".join(map(file_digest, files)))[:16]
        return _digest_by_name(cls, checkpoint) if pretrained else ""

    @staticmethod
    @abstractmethod
    def load(checkpoint: str, pretrained: bool) -> Any:
        """Return the checkpoint's network without its classifier."""


class Timm(Pretrained):
    """An image model from the timm library, under a new linear head.

    In a run, the images are converted to the normalisation that the checkpoint was trained with.
    Grey images become colour ones.

    Args:
        input_shape: The shape of one image, as (channels, height, width).
        num_outputs: The number of logits, over all tasks.
        checkpoint: A model's name in timm or on the Hugging Face Hub, or a folder.
        pretrained: If false, only the architecture is used, with random weights.
        image_size: The side to which images are resized. With null they keep their size, unless
            the model needs a fixed one.
        lora_rank: The rank of the LoRA adapters, which then train with the head while the network
            stays frozen. With null, all weights train.
        lora_layers: The endings of the names of the layers to adapt, as in `[qkv]`. With null,
            all linear layers and ungrouped convolutions are adapted.

    Example:
        >>> import torch
        >>> from cl_runner.models import Timm
        >>> model = Timm(
        ...     (3, 32, 32), num_outputs=10, checkpoint="resnet18", pretrained=False,
        ...     image_size=64, lora_rank=None, lora_layers=None,
        ... )
        >>> model(torch.randn(4, 3, 32, 32)).shape
        torch.Size([4, 10])
    """

    scale: Tensor
    shift: Tensor
    linear_range: Tensor

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_outputs: int,
        checkpoint: str,
        pretrained: bool,
        image_size: Count | None,
        lora_rank: Count | None,
        lora_layers: list[str] | None,
    ) -> None:
        channels, *sides = image_shape(input_shape, smallest=1)
        if channels not in (1, 3):
            raise UserError(f"model=timm needs images with 1 or 3 channels, not {channels}.")
        encoder = self.load(checkpoint, pretrained)
        if encoder.pretrained_cfg.get("fixed_input_size"):
            sides = list(encoder.pretrained_cfg["input_size"][1:])
            if image_size not in (None, sides[0]):  # timm then resamples the position embeddings
                encoder = self.load(checkpoint, pretrained, img_size=image_size)
        super().__init__(encoder, encoder.head_hidden_size, num_outputs, lora_rank, lora_layers)
        self.sides = [image_size] * 2 if image_size else sides
        self.layout = fastest_safe_layout(encoder)
        self.own_statistics = encoder.pretrained_cfg["mean"], encoder.pretrained_cfg["std"]
        self.register_buffer("scale", torch.ones(3, 1, 1))
        self.register_buffer("shift", torch.zeros(3, 1, 1))
        self.register_buffer("linear_range", torch.tensor(torch.inf))

    def undo_normalization(self, data: Normalization) -> None:
        """Make `forward` convert inputs from the data's normalisation to the checkpoint's."""
        own_mean, own_std = self.scale.new_tensor(self.own_statistics).view(2, -1, 1, 1)
        self.scale.copy_(data.std.to(own_std) / own_std)
        self.shift.copy_((data.mean.to(own_std) - own_mean) / own_std)
        self.linear_range.fill_(data.linear_range or torch.inf)

    def forward(self, x: Tensor) -> Tensor:
        # Some stored models get inputs that went through a logarithm. For others this is a no-op.
        inside = x.clamp(-self.linear_range, self.linear_range)
        x = inside + (x - inside).abs().expm1() * x.sign()
        x = torch.addcmul(self.shift, x, self.scale)  # Broadcasting turns grey into colour.
        if list(x.shape[2:]) != self.sides:
            x = F.interpolate(x, self.sides, mode="bicubic", antialias=True)
        return self.head(self.encoder(self.layout(x)))

    @staticmethod
    @cache
    def reads_attention_weights(checkpoint: str) -> bool:
        """Return whether the architecture by default bypasses an adapter on `qkv`."""
        with torch.random.fork_rng(devices=[]):
            return bool(fused_bias_blocks(Timm.load(checkpoint, False)))

    @staticmethod
    def load(checkpoint: str, pretrained: bool, **options: Any) -> Any:
        folder = Path(checkpoint).expanduser()
        name = f"local-dir:{folder}" if folder.is_dir() else checkpoint.removeprefix("timm/")
        with _explained(f"model.checkpoint={checkpoint}"):
            import timm

            name = f"hf-hub:{name}" if "/" in name and ":" not in name else name
            return timm.create_model(name, pretrained, num_classes=0, **options)


class Transformer(Pretrained):
    """A text model from Hugging Face's transformers library, under a new linear head.

    It takes token ids, padded on the right with -1. The head reads the mean of the last hidden
    states over a text's tokens.

    Args:
        input_shape: The shape of one text, as (number of tokens,).
        num_outputs: The number of logits, over all tasks.
        checkpoint: A model's name on the Hugging Face Hub, or a folder.
        pretrained: If false, only the architecture and the tokenizer are used.
        lora_rank: The rank of the LoRA adapters, which then train with the head while the network
            stays frozen. With null, all weights train.
        lora_layers: The endings of the names of the layers to adapt, as in `[query,value]`. With
            null, all linear layers are adapted.

    Example:
        cl-runner method=sgd model=transformer dataset=table dataset.path=texts.csv
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        num_outputs: int,
        checkpoint: str,
        pretrained: bool,
        lora_rank: Count | None,
        lora_layers: list[str] | None,
    ) -> None:
        encoder = self.load(checkpoint, pretrained)
        if input_shape[0] > (most := getattr(encoder.config, "max_position_embeddings", 2**31)):
            raise UserError(f"{checkpoint} reads at most {most} tokens. Lower dataset.max_tokens.")
        super().__init__(encoder, encoder.config.hidden_size, num_outputs, lora_rank, lora_layers)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():
            # A trace would keep its example's length and order of texts for all later inputs.
            return self.head(self._encoded(x))
        if torch.is_grad_enabled() or len(x) <= TEXTS_AT_ONCE:
            return self.head(self._encoded(_trimmed(x)))
        # In a large batch, one long text would pad all the others to its length.
        order = (x >= 0).sum(1).argsort(stable=True)
        features = [self._encoded(_trimmed(x[rows])) for rows in order.split(TEXTS_AT_ONCE)]
        return self.head(torch.cat(features)[order.argsort()])

    def _encoded(self, x: Tensor) -> Tensor:
        """Return the mean hidden state of each text's tokens."""
        is_token = x >= 0
        tokens = self.encoder(input_ids=x.long().clamp(min=0), attention_mask=is_token.long())[0]
        shares = is_token / is_token.sum(1, keepdim=True).clamp(min=1)
        return (tokens * shares[..., None]).sum(1)

    @staticmethod
    def load(checkpoint: str, pretrained: bool) -> Any:
        with _explained(f"model.checkpoint={checkpoint}"), _quiet_transformers() as transformers:
            name = str(Path(checkpoint).expanduser())
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            is_listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            kind = transformers.AutoModelForTextEncoding if is_listed else transformers.AutoModel
            if not pretrained:
                encoder, missing = kind.from_config(config, dtype=torch.float32), []
            else:
                # Where `kernels` is installed, a GPU would otherwise run code fetched from the Hub.
                encoder, report = kind.from_pretrained(
                    name, dtype=torch.float32, output_loading_info=True, use_kernels=False
                )
                missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
            if missing:
                raise ValueError(f"it lacks {len(missing)} of the weights, such as {missing[0]}")
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None  # Nothing reads it.
        return encoder


def _trimmed(x: Tensor) -> Tensor:
    """Cut off the padding that follows the longest text."""
    return x[:, : max(int((x >= 0).sum(1).max()), 1)]


def _add_lora(encoder: nn.Module, rank: int, layers: list[str] | None) -> None:
    """Turn each layer's W into W + BA, where only A and B learn (Hu et al. 2022, with α = r)."""
    with _explained(f"model.lora_rank={rank}"):
        import peft
        from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer

        is_transposed = any(isinstance(each, Conv1D) for each in encoder.modules())
        every = [
            name
            for name, each in encoder.named_modules()
            if isinstance(each, nn.Linear | Conv1D | nn.Conv2d) and getattr(each, "groups", 1) == 1
        ]
        config = peft.LoraConfig(
            r=rank, lora_alpha=rank, target_modules=layers or every, fan_in_fan_out=is_transposed
        )
        peft.inject_adapter_in_model(config, encoder)
    call_attention_layers(encoder)


@cache
def _digest_by_name(kind: type[Pretrained], checkpoint: str) -> str:
    with torch.random.fork_rng(devices=[]):
        weights = kind.load(checkpoint, True).state_dict().values()
    return text_digest(" ".join(array_digest(each.float().numpy()) for each in weights))[:16]


@contextmanager
def _explained(setting: str) -> Iterator[None]:
    """Turn a library's error into a short UserError that names the setting."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = "pip install 'cl_runner[pretrained]'"
        raise UserError(f"{setting} needs {error.name}: {advice}") from error
    except Exception as error:  # these libraries and the hub's client share no narrower class
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(f"{setting} cannot be used: {cause}") from error


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Yield the transformers module, with its progress bars and loading report switched off."""
    import transformers
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
