"""Parameter Generation and Model Adaptation (Hu et al. 2019, ICLR)."""

from functools import partial
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from cl_runner.basics.ranges import Count, Fraction, NonNegative
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.pgma.adaptive import ParameterGenerator, adapted_activations
from cl_runner.methods.shared import autoencoders
from cl_runner.methods.shared.autoencoders import REFUSED_WITH_GENERATORS, build_within_budget
from cl_runner.models.parts import INFERENCE_BATCH_SIZE, count_parameters, head_of
from cl_runner.projection.network import evaluating
from cl_runner.scenarios import Task
from cl_runner.training.loop import Batch
from cl_runner.training.optimizer import Optimizer

# The authors' code fixes these values.
KERNEL_SCALES = (0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
LARGEST_GRADIENT = 3.0
PRETRAINING_STEPS = 200
PRETRAINING_BATCH_SIZE = 1000
PRETRAINED_AT = 0.1  # Pretraining ends early at this loss.


class Pool(NamedTuple):
    """Generated examples to replay, with what the networks gave for them before the task.

    A star marks the encoder E, the decoder D or the generator G as it was then.
    """

    codes: Tensor  # z
    samples: Tensor  # x̃ = D*(z)
    encodings: Tensor  # ẑ = E*(x̃)
    activations: Tensor  # all layers of the solver on x̃, with the weights G*(z)

    def draw(self, count: int) -> "Pool":
        rows = torch.randint(len(self.codes), (count,), device=self.codes.device)
        return Pool(*(column.index_select(0, rows) for column in self))


class PGMA(Method):
    """PGMA: generate part of the classifier's weights for each input, and replay generated data.

    A Wasserstein auto-encoder encodes an input, and a generator turns that code into part of the
    output layer of the model, which the paper calls the solver. Before each later task, the
    decoder fills a pool with unlabelled samples. On these, the encoder, the decoder and the
    solver are trained to keep their earlier outputs. No real examples are stored.

    The authors' code builds an example's weights from other examples of its batch, and their test
    batches each hold one task. Here a prediction depends on its own example alone. Their encoder
    adds noise of deviation 0.01 to its input, and their weights start with that deviation. Ours has
    no noise, and starts as PyTorch does. Like theirs, it trains with Adam.

    The default sizes suit a CPU. On MNIST the authors have a convolutional auto-encoder of widths
    [64, 128, 256], generators of widths [1000, 1000], a pool of 40,000 and a `replay_size` of 400.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        code_size: The length of the auto-encoder's latent code.
        autoencoder: `dense` takes any data, and `convolutional` needs images.
        autoencoder_widths: The widths of the encoder's hidden layers. The decoder has them in
            reverse.
        generated_units: The number of last hidden units whose output weights are generated.
        generators: The number of MLPs that share the generating. It must divide `generated_units`.
        generator_widths: The widths of each such MLP's hidden layers.
        generator_dropout: The dropout probability in those MLPs.
        solver_dropout: The dropout probability in the solver.
        pool_size: The number of samples that are generated before a task.
        replay_size: The number of those samples that a step trains on.
        autoencoder_steps: The number of the auto-encoder's updates for each update of the solver.
        first_reconstruction: The weight of the squared reconstruction error in the first task.
        reconstruction: That weight in later tasks. It is multiplied by the number of tasks.
        cycle: The weight of the losses that make the decoder reproduce the pool's samples, and the
            encoder recover their codes.
        encoder_retention: The weight of the change in the encoder's outputs on the pool.
        solver_retention: The weight of the change in the solver's activations on the pool. It is
            multiplied by the number of tasks.

    Example:
        cl-runner method=pgma scenario=class_il method.pool_size=2000
    """

    scenarios = ("class_il",)
    static_step = True
    predicts_with = ("scale", "encoder", "generator")
    transient = ("pool", "autoencoder_optimizer")
    refuses: ClassVar = REFUSED_WITH_GENERATORS | {
        "train.clip_norm": "it clips its gradients as its authors do",
    }

    def __init__(
        self,
        setup: Setup,
        code_size: Count,
        autoencoder: Literal["dense", "convolutional"],
        autoencoder_widths: list[Count],
        generated_units: Count,
        generators: Count,
        generator_widths: list[Count],
        generator_dropout: Fraction,
        solver_dropout: Fraction,
        pool_size: Count,
        replay_size: Count,
        autoencoder_steps: Count,
        first_reconstruction: NonNegative,
        reconstruction: NonNegative,
        cycle: NonNegative,
        encoder_retention: NonNegative,
        solver_retention: NonNegative,
    ) -> None:
        super().__init__(setup)
        _refuse_a_block_that_does_not_fit(self.model, generated_units, generators)
        shape, block_shape = setup.input_shape, (generated_units, setup.num_outputs)
        encoder, decoder = autoencoders.dense_encoder, autoencoders.dense_decoder
        if autoencoder == "convolutional":
            if len(shape) != 3 or not autoencoder_widths:
                raise UserError(
                    "method.autoencoder=convolutional needs images, and method.autoencoder_widths "
                    "must list their channels. method.autoencoder=dense takes any data."
                )
            encoder = autoencoders.convolutional_encoder
            decoder = autoencoders.convolutional_decoder
        build = partial(
            build_within_budget, setup, what="PGMA", advice="Lower the method's widths."
        )
        self.scale = autoencoders.DataScale(shape).to(setup.device)
        self.encoder = build(lambda: encoder(shape, autoencoder_widths, code_size))
        self.decoder = build(lambda: decoder(code_size, autoencoder_widths[::-1], shape))
        self.generator = build(
            lambda: ParameterGenerator(
                code_size, generator_widths, generators, block_shape, generator_dropout
            )
        )
        self.code_size, self.pool_size, self.replay_size = code_size, pool_size, replay_size
        self.solver_dropout, self.autoencoder_steps = solver_dropout, autoencoder_steps
        self.first_reconstruction = first_reconstruction
        self.cycle, self.encoder_retention = cycle, encoder_retention
        # The authors scale these two with the number of tasks.
        self.reconstruction = reconstruction * setup.num_tasks
        self.solver_retention = solver_retention * setup.num_tasks
        size = 2 * pool_size * sum(column.nbytes for column in self._pool_of(1))
        setup.budget.reserve(size, "PGMA's pool of samples", "Lower method.pool_size.")

    def learn(self, task: Task) -> None:
        adam = self.setup.recipe.new_adam
        self.pool: Pool | None = None
        if task.index == 0:
            self.scale.measure(task.x)
            self._pretrain_encoder(task, adam(self.encoder.parameters()))
        else:
            self.pool = self._pool_of(self.pool_size)
        self.autoencoder_optimizer = adam([*self.encoder.parameters(), *self.decoder.parameters()])
        optimizer = adam([*self.model.parameters(), *self.generator.parameters()])
        self.generator.train()
        self.fit(task, optimizer=optimizer, state=[self.autoencoder_optimizer])

    def step(self, batch: Batch) -> Tensor:
        x = self.scale.from_inputs(batch.x)
        prior = torch.randn(len(x), self.code_size, device=x.device)
        old = self.pool.draw(self.replay_size) if self.pool else None
        for _ in range(self.autoencoder_steps):
            _descend(self.autoencoder_optimizer, self.autoencoder_loss(x, prior, old))
        return _descend(self.optimizer, self.solver_loss(batch.x, batch.y, old))

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        blocks = self.generator(self.encoder(self.scale.from_inputs(x)))
        return adapted_activations(self.model, x, blocks)[-1]

    def autoencoder_loss(self, x: Tensor, prior: Tensor, old: Pool | None) -> Tensor:
        """Return the Wasserstein auto-encoder's loss, plus the pool's terms after task 1."""
        if old is None:
            codes = self.encoder(x)
            error = _squared_distance(self._decode(codes), x)
            return self.first_reconstruction * error + discrepancy(codes, prior)
        # Real and generated examples share each network's pass.
        sizes = [len(x), len(old.codes)]
        codes, encodings = self.encoder(torch.cat([x, old.samples])).split(sizes)
        decoded, samples = self._decode(torch.cat([codes, old.codes])).split(sizes)
        return (
            self.reconstruction * _squared_distance(decoded, x)
            + discrepancy(codes, prior)
            + self.cycle * (_distance(encodings, old.codes) + _distance(samples, old.samples))
            + self.encoder_retention * _distance(encodings, old.encodings)
        )

    def solver_loss(self, x: Tensor, y: Tensor, old: Pool | None) -> Tensor:
        """Return the cross-entropy, plus the change in the solver's activations on the pool."""
        with torch.no_grad():
            codes = self.encoder(self.scale.from_inputs(x))
        logits = adapted_activations(self.model, x, self.generator(codes), self.solver_dropout)[-1]
        loss = self.task.loss(logits, y)
        if old is None:
            return loss
        with evaluating(self.model), evaluating(self.generator):
            activations = self._activations(old.samples, old.encodings)
        return loss + self.solver_retention * _squared_distance(activations, old.activations)

    def _pretrain_encoder(self, task: Task, optimizer: Optimizer) -> None:
        """Train the encoder until its codes have about the prior's mean and covariance."""
        state = [self.encoder, optimizer]
        for _ in self.setup.loop.resumable(PRETRAINING_STEPS, state, "encoder"):
            rows = torch.randint(len(task), (PRETRAINING_BATCH_SIZE,), device=task.x.device)
            codes = self.encoder(self.scale.from_inputs(task.x[rows]))
            prior = torch.randn_like(codes)
            differences = codes.mean(0) - prior.mean(0), codes.T.cov() - prior.T.cov()
            loss = torch.stack([each.square().mean() for each in differences]).sum()
            if optimizer.minimize(loss) < PRETRAINED_AT:
                break

    @torch.no_grad()
    def _pool_of(self, size: int) -> Pool:
        parts = []
        prior = torch.randn(size, self.code_size, device=self.setup.device)
        for codes in prior.split(INFERENCE_BATCH_SIZE):
            samples = self._decode(codes)
            parts.append((codes, samples, self.encoder(samples), self._activations(samples, codes)))
        return Pool(*map(torch.cat, zip(*parts, strict=True)))

    def _decode(self, codes: Tensor) -> Tensor:
        return self.scale.from_decoder(self.decoder(codes))

    def _activations(self, samples: Tensor, codes: Tensor) -> Tensor:
        x = self.scale.to_inputs(samples)
        return torch.cat(adapted_activations(self.model, x, self.generator(codes)), dim=1)

    def num_parameters(self) -> int:
        return count_parameters(self.model, self.generator, self.encoder, self.decoder)


def discrepancy(codes: Tensor, prior: Tensor) -> Tensor:
    """Return the unbiased maximum mean discrepancy (MMD) between two samples.

    The kernel is a sum of inverse multiquadrics, c / (c + ‖u − v‖²).
    """
    count, size = codes.shape
    points = torch.cat([codes, prior])
    norms = points.square().sum(1)
    distances = norms[:, None] + norms - 2 * points @ points.T
    widths = [2 * size * scale for scale in KERNEL_SCALES]
    kernel = torch.stack([width / (width + distances) for width in widths]).sum(0)
    within = kernel[:count, :count].sum() + kernel[count:, count:].sum() - kernel.diagonal().sum()
    return within / max(count * (count - 1), 1) - 2 * kernel[:count, count:].mean()


def _squared_distance(one: Tensor, other: Tensor) -> Tensor:
    return nn.functional.mse_loss(one, other, reduction="sum") / len(one)


def _distance(one: Tensor, other: Tensor) -> Tensor:
    """Return the mean distance. Its gradient is 0 for equal inputs, as in a task's first step."""
    return torch.linalg.vector_norm((one - other).flatten(1), dim=1).mean()


def _descend(optimizer: Optimizer, loss: Tensor) -> Tensor:
    """Take one step on the clipped gradient, and return the loss."""
    gradient = optimizer.gradient(loss)
    shrink = (LARGEST_GRADIENT / nn.utils.get_total_norm(gradient)).clamp(max=1)
    optimizer.update([each * shrink for each in gradient])
    return loss


def _refuse_a_block_that_does_not_fit(model: nn.Module, units: int, generators: int) -> None:
    head = head_of(model)
    layers = [each for each in model.modules() if isinstance(each, nn.Linear | nn.Conv2d)]
    if not isinstance(head, nn.Linear) or head is layers[0]:
        raise UserError("method=pgma needs a model with a hidden layer and an nn.Linear head.")
    if units > head.in_features or units % generators:
        raise UserError(
            f"method.generated_units={units} must be a multiple of method.generators={generators}, "
            f"and at most the {head.in_features} units of the model's last hidden layer."
        )
