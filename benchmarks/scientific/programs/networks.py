"""Small neural networks."""

import numpy as np


def softmax(scores):
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def convolve(x, kernels):
    n, _, height, width = x.shape
    filters, _, kh, kw = kernels.shape
    oh, ow = height - kh + 1, width - kw + 1
    out = np.zeros((n, filters, oh, ow), dtype=x.dtype)
    for a in range(kh):
        for b in range(kw):
            out += np.einsum("nchw,fc->nfhw", x[:, :, a : a + oh, b : b + ow], kernels[:, :, a, b])
    return out


def max_pool(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


def digit_classifier(x, layers, dense):
    for kernels in layers:
        x = max_pool(np.maximum(convolve(x, kernels), 0))
    return softmax(x.reshape(len(x), -1) @ dense)


def digit_classifier_inputs(rng, n=600):
    shapes = [(8, 1, 3, 3), (16, 8, 3, 3), (16 * 6 * 6, 10)]
    *layers, dense = (0.1 * rng.standard_normal(shape, dtype=np.float32) for shape in shapes)
    return rng.random((n, 1, 30, 30), dtype=np.float32), layers, dense


class Perceptron:
    def __init__(self, W1, W2):
        self.W1, self.W2 = W1, W2
        self.b1, self.b2 = np.zeros(W1.shape[1]), np.zeros(W2.shape[1])

    def train_step(self, X, labels, rate):
        rows = np.arange(len(X))
        hidden = np.tanh(X @ self.W1 + self.b1)
        error = softmax(hidden @ self.W2 + self.b2)
        loss = -np.log(error[rows, labels]).mean()
        error[rows, labels] -= 1
        error /= len(X)
        back = (error @ self.W2.T) * (1 - hidden**2)
        self.W2 -= rate * hidden.T @ error
        self.b2 -= rate * error.sum(axis=0)
        self.W1 -= rate * X.T @ back
        self.b1 -= rate * back.sum(axis=0)
        return loss


def train_perceptron(X, labels, W1, W2, epochs):
    net = Perceptron(W1, W2)
    losses = [net.train_step(X, labels, 0.5) for _ in range(epochs)]
    return np.array(losses), net.W1


def train_perceptron_inputs(rng, n=10_000):
    X = rng.normal(size=(n, 20))
    return X, X[:, :5].argmax(axis=1), rng.normal(0, 0.2, (20, 64)), rng.normal(0, 0.2, (64, 5)), 25
