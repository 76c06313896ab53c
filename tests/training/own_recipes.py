"""A user's own parts of a recipe."""

import torch

from cl_runner.methods import Method


class Halving(torch.optim.lr_scheduler.LambdaLR):
    def __init__(self, optimizer, total_steps, times: int):
        super().__init__(optimizer, lambda at: 0.5 ** (times * at // total_steps))


class OwnOptimizer(Method):
    def step(self, batch):
        loss = self.task.loss(self.model(batch.x), batch.y)
        loss.backward()
        torch.optim.SGD(self.model.parameters(), 0.1).step()
        self.model.zero_grad()
        return loss


class Subclass(Method):
    pass


class Printing:
    def __init__(self, folder, config, file: str):
        self.path, self.lines = folder / file, []

    def log(self, values, axis, step):
        self.lines.append(f"{axis} {step}")

    def close(self):
        self.path.write_text("\n".join([*self.lines, "closed"]))
