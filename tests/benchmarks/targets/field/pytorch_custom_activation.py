"""Reproduces pytorch/pytorch#5569."""

import os
import time

import torch

IS_FIXED = "FIXED" in os.environ
torch.set_num_threads(1)


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features):
        result = features.tanh()
        if IS_FIXED:
            ctx.save_for_backward(result)
            return result
        ctx.result = result
        return result

    @staticmethod
    def backward(ctx, gradient):
        if IS_FIXED:
            return gradient * (1 - ctx.saved_tensors[0] ** 2)
        return gradient * (1 - ctx.result**2)


def main():
    encoder, head = torch.nn.Linear(32, 512), torch.nn.Linear(512, 1)
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.01)
    for _ in range(400):
        batch = torch.randn(256, 32)
        prediction = head(Squash.apply(encoder(batch)))
        loss = torch.nn.functional.mse_loss(prediction, batch.mean(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        time.sleep(0.022)
    print("final loss", loss.item())


main()
