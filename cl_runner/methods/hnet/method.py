"""Continual learning with hypernetworks (von Oswald et al. 2020, arXiv:1906.00695)."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from cl_runner.basics.ranges import Count, NonNegative, Positive
from cl_runner.errors import UserError
from cl_runner.methods.base import Method, Setup
from cl_runner.methods.hnet.hypernetwork import GeneratedNetwork
from cl_runner.methods.shared.autoencoders import (
    REFUSED_WITH_GENERATORS,
    AnyModule,
    DataScale,
    build_within_budget,
    dense_decoder,
    dense_encoder,
)
from cl_runner.methods.shared.distillation import distillation_loss
from cl_runner.models.parts import count_parameters
from cl_runner.models.pretrained import Pretrained
from cl_runner.scenarios import Task
from cl_runner.scenarios.task import MASKED
from cl_runner.training.loop import Batch

Variant = Literal["replay", "task_inference", "entropy", "task_given"]


class HNET(Method):
    """HNET: a hypernetwork generates each task's weights, and is kept from changing the old ones.

    The hypernetwork h(e; Θ) turns a learned embedding e of a task into the weights of another
    network. On task t it minimises (Eq. 2)

        task loss + β/(t − 1) · Σₖ ‖h(eₖ; Θ*) − h(eₖ; Θ + ΔΘ)‖²

    over the earlier tasks k, where Θ* is Θ before the task, and ΔΘ is the step that Adam would
    take on the task loss alone. The variant decides what is generated:

        replay (HNET+R): the decoder of a variational auto-encoder (VAE). An ordinary classifier
            trains on the decoder's samples of the old tasks.
        task_inference (HNET+TIR): the classifier and a decoder. A second network learns from the
            samples to tell which task an input belongs to.
        entropy (HNET+ENT): the classifier. The task whose head is most certain predicts.
        task_given (HNET): the classifier. The task is known at test time.

    The default sizes are the authors' for HNET+R on MNIST, and the VAE is dense for any data. Each
    network trains with Adam for `train.epochs`, where the authors take 2,000 steps. Their MNIST
    search and their CIFAR schedule use test accuracy, and nothing here does. With one class a task,
    `replay` labels a sample by the task that it was generated for.

    Args:
        setup: The model and the rest of the run, which the runner supplies.
        variant: `replay`, `task_inference` or `entropy` for `scenario=class_il`, and `task_given`
            for `scenario=task_il`.
        strength: The weight β of the change in the old tasks' generated weights.
        chunk_size: The number of weights that the hypernetwork generates in one pass.
        embedding_size: The length of a task's embedding, and of a chunk's.
        hypernetwork_widths: The widths of the hypernetwork's hidden layers.
        code_size: The length of the VAE's latent code.
        encoder_widths: The widths of the hidden layers of the VAE's encoder.
        decoder_widths: The widths of the hidden layers of the VAE's decoder.
        temperature: The temperature of distillation on the samples, in the `replay` variant.

    Example:
        cl-runner method=hnet scenario=class_il method.variant=entropy
    """

    scenarios = ("class_il", "task_il")
    static_step = True
    predicts_with = ("heads", "task_predictor")
    refuses: ClassVar = REFUSED_WITH_GENERATORS

    def __init__(
        self,
        setup: Setup,
        variant: Variant,
        strength: NonNegative,
        chunk_size: Count,
        embedding_size: Count,
        hypernetwork_widths: list[Count],
        code_size: Count,
        encoder_widths: list[Count],
        decoder_widths: list[Count],
        temperature: Positive,
    ) -> None:
        super().__init__(setup)
        _refuse_what_cannot_work(setup, variant)
        self.variant, self.strength = variant, strength
        self.code_size, self.temperature = code_size, temperature
        self.heads: list[tuple[int, int]] = []  # each task's outputs
        self.generates_classifier = variant != "replay"
        self.replays = variant in ("replay", "task_inference")

        def build(network: Callable[[], AnyModule]) -> AnyModule:
            return build_within_budget(setup, network, "HNET", "Lower method.chunk_size or widths.")

        def generated(
            target: Callable[[], nn.Module], activation: type[nn.Module]
        ) -> GeneratedNetwork:
            sizes = setup.num_tasks, chunk_size, embedding_size, hypernetwork_widths
            return build(lambda: GeneratedNetwork(target(), *sizes, activation))

        if self.generates_classifier:
            self.model = generated(partial(copy.deepcopy, setup.model), nn.ReLU)
        if self.replays:
            shape, conditioned = setup.input_shape, code_size + setup.num_tasks
            self.scale = DataScale(shape).to(setup.device)
            self.encoder = build(partial(dense_encoder, shape, encoder_widths, 2 * code_size))
            self.decoder = generated(
                partial(dense_decoder, conditioned, decoder_widths, shape), nn.ELU
            )
        if variant == "task_inference":
            self.task_predictor = setup.model  # Its first outputs stand for the tasks.
        # The old tasks' weights are recorded, generated again and differentiated in every step.
        size = 4 * 4 * setup.num_tasks * max(each.hypernetwork.size for each in self._generated())
        setup.budget.reserve(size, "HNET's record of old weights", "Choose a smaller model.")

    def learn(self, task: Task) -> None:
        if self.replays and task.index == 0:
            self.scale.measure(task.x)

        if self.generates_classifier:
            self._fit_generated_classifier(task)
        if self.variant == "replay":
            self._fit_with_replay(self.model, task, task.num_seen, "train")
        if self.variant == "task_inference":
            labelled_by_task = task.with_data(task.x, torch.full_like(task.y, task.index))
            self._fit_with_replay(self.task_predictor, labelled_by_task, task.index + 1, "tasks")
        if self.replays and not task.is_last:
            self._fit_autoencoder(task)
        self.heads.append((task.classes.start, task.classes.stop))

    def predict(self, x: Tensor, task: int | None) -> Tensor:
        if self.variant == "replay":
            return self.model(x)
        if task is not None:
            return self._own_logits(x, task)
        logits = torch.stack([self._own_logits(x, each) for each in range(len(self.heads))], dim=1)
        if self.variant == "task_inference":
            chosen = self.task_predictor(x)[:, : len(self.heads)].argmax(1)
        else:
            # We divide by the greatest possible entropy, or a smaller last head would be favoured.
            most = x.new_tensor([math.log(stop - start) for start, stop in self.heads])
            chosen = (torch.special.entr(logits.softmax(2)).sum(2) / most).argmin(1)
        return logits.gather(1, chosen[:, None, None].expand(-1, 1, logits.shape[2])).squeeze(1)

    @property
    def classifier(self) -> GeneratedNetwork:
        """Return the model, in the variants that generate its weights."""
        assert isinstance(self.model, GeneratedNetwork)
        return self.model

    def _own_logits(self, x: Tensor, task: int) -> Tensor:
        """Return the logits of the task's generated classifier, with other tasks' masked."""
        start, stop = self.heads[task]
        logits = self.classifier(x, self.classifier.weights(task))
        return F.pad(logits[:, start:stop], (start, self.setup.num_outputs - stop), value=MASKED)

    def _fit_hypernetwork(
        self,
        network: GeneratedNetwork,
        task: Task,
        task_loss: Callable[[dict[str, Tensor], Batch], Tensor],
        unprotected: Iterable[Tensor],
        name: str,
    ) -> None:
        """Minimise Eq. 2. The task's embedding and `unprotected` follow the task loss alone."""
        hypernetwork, recipe = network.hypernetwork, self.setup.recipe
        names = [name for name, _ in hypernetwork.named_parameters()]
        shared = recipe.new_adam(hypernetwork.parameters())
        own = recipe.new_adam([network.embeddings[task.index], *unprotected])
        with torch.no_grad():
            old_embeddings = torch.stack(list(network.embeddings))[: task.index]
            old_weights = hypernetwork(old_embeddings) if task.index else torch.empty(0)

        def step(batch: Batch) -> Tensor:
            loss = task_loss(network.weights(task.index), batch)
            everything = [*shared.parameters, *own.parameters]
            gradient = torch.autograd.grad(loss, everything, materialize_grads=True)
            gradient, own_gradient = gradient[: len(names)], gradient[len(names) :]
            own.update(own_gradient)
            if task.index and self.strength:
                # ΔΘ is a constant, so the gradient at Θ + ΔΘ is the gradient with respect to Θ.
                ahead = shared.look_ahead(gradient)
                theta = dict(zip(names, ahead, strict=True))
                weights = functional_call(hypernetwork, theta, (old_embeddings,))
                drift = F.mse_loss(weights, old_weights, reduction="sum")
                pull = torch.autograd.grad(self.strength / task.index * drift, ahead)
                gradient = tuple(map(torch.add, gradient, pull))
            shared.update(gradient)
            return loss

        self.fit(task, step=step, optimizer=shared, state=[own], static=True, name=name)

    def _fit_generated_classifier(self, task: Task) -> None:
        start, stop = task.classes.start, task.classes.stop

        def task_loss(weights: dict[str, Tensor], batch: Batch) -> Tensor:
            return F.cross_entropy(self.model(batch.x, weights)[:, start:stop], batch.y - start)

        self._fit_hypernetwork(self.classifier, task, task_loss, [], "train")

    def _fit_autoencoder(self, task: Task) -> None:
        """Train the VAE on real data. The encoder may forget, as only the decoder is used later."""

        def task_loss(weights: dict[str, Tensor], batch: Batch) -> Tensor:
            x = self.scale.from_inputs(batch.x)
            mean, log_variance = self.encoder(x).chunk(2, dim=1)
            codes = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            outputs = self._decode(codes, task.index, weights)
            divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
            return self.scale.negative_log_likelihood(outputs, x) + divergence / x.numel()

        self._fit_hypernetwork(self.decoder, task, task_loss, self.encoder.parameters(), "vae")

    def _decode(self, codes: Tensor, task: int, weights: dict[str, Tensor]) -> Tensor:
        one_hot = F.pad(codes.new_ones(len(codes), 1), (task, self.setup.num_tasks - task - 1))
        return self.decoder(torch.cat([codes, one_hot], dim=1), weights)

    @torch.no_grad()
    def _sample(self, task: int, weights: dict[str, Tensor], count: int) -> Tensor:
        codes = torch.randn(count, self.code_size, device=self.setup.device)
        return self.scale.to_inputs(self.scale.from_decoder(self._decode(codes, task, weights)))

    def _fit_with_replay(self, network: nn.Module, task: Task, seen: int, name: str) -> None:
        """Train with half the loss on the real batch, and half on samples of the old tasks."""
        train, old_tasks = self.setup.train, range(task.index)
        optimizer = self.setup.recipe.new_adam(network.parameters())
        teacher = copy.deepcopy(network).requires_grad_(False)
        with torch.no_grad():
            decoders = [self.decoder.weights(each) for each in old_tasks]
        count = math.ceil(train.batch_size / max(task.index, 1))
        sources = torch.arange(task.index, device=self.setup.device).repeat_interleave(count)
        # If each task has one output, a sample's label is the task that it was generated for.
        source_is_label = seen == task.index + 1

        def replay_loss(logits: Tensor, samples: Tensor) -> Tensor:
            if source_is_label:
                return F.cross_entropy(logits, sources)
            targets = F.pad(teacher(samples)[:, : task.classes.start], (0, len(task.classes)))
            return self.temperature**2 * distillation_loss(logits, targets, self.temperature)

        def step(batch: Batch) -> Tensor:
            if not old_tasks:
                return optimizer.minimize(F.cross_entropy(network(batch.x)[:, :seen], batch.y))
            samples = torch.cat([self._sample(each, decoders[each], count) for each in old_tasks])
            logits = network(torch.cat([batch.x, samples]))[:, :seen]
            real, replayed = logits.split([len(batch.x), len(samples)])
            loss = (F.cross_entropy(real, batch.y) + replay_loss(replayed, samples)) / 2
            return optimizer.minimize(loss)

        network.train()
        self.fit(task, step=step, optimizer=optimizer, static=True, name=name)

    def _generated(self) -> list[GeneratedNetwork]:
        return [each for each in vars(self).values() if isinstance(each, GeneratedNetwork)]

    def num_parameters(self) -> int:
        networks = [each for each in vars(self).values() if isinstance(each, nn.Module)]
        return count_parameters(*networks)


def _refuse_what_cannot_work(setup: Setup, variant: Variant) -> None:
    if setup.head_per_task != (variant == "task_given"):
        raise UserError(
            "method.variant=task_given goes with scenario=task_il, and replay, task_inference or "
            "entropy with scenario=class_il."
        )
    if variant == "entropy" and setup.fewest_classes == 1:
        raise UserError(
            "method.variant=entropy needs two classes or more in every task: a head of one class "
            "is always certain. Change scenario.classes_per_task, or use method.variant=replay."
        )
    if variant != "replay" and isinstance(setup.model, Pretrained):
        raise UserError(f"method.variant={variant} generates its weights, and loads no checkpoint.")
    if variant != "replay" and (setup.train.freeze_head or list(setup.model.buffers())):
        raise UserError(
            f"method.variant={variant} generates all of the model for each task, so it takes "
            "neither train.freeze_head nor a model with running statistics, such as BatchNorm's."
        )
