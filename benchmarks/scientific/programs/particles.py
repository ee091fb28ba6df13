"""N-body problems."""

import numpy as np

KINDS = {"lennard_jones": "element loop"}


class Cluster:
    def __init__(self, position, velocity, mass, softening=0.1):
        self.position, self.velocity, self.mass = position, velocity, mass
        self.softening = softening

    def acceleration(self):
        separation = self.position[None, :, :] - self.position[:, None, :]
        r2 = (separation**2).sum(axis=-1) + self.softening**2
        return np.einsum("ij,ijk->ik", self.mass / (r2 * np.sqrt(r2)), separation)

    def step(self, dt):
        self.position += 0.5 * dt * self.velocity
        self.velocity += dt * self.acceleration()
        self.position += 0.5 * dt * self.velocity


def star_cluster(position, velocity, mass, steps):
    cluster = Cluster(position, velocity, mass)
    for _ in range(steps):
        cluster.step(0.01)
    return cluster.position, cluster.velocity


def star_cluster_inputs(rng, n=700):
    return rng.normal(size=(n, 3)), rng.normal(0, 0.3, (n, 3)), rng.random(n) / n, 15


def lennard_jones(pos, box, cutoff):
    n = len(pos)
    force = np.zeros((n, 3))
    energy = 0.0
    for i in range(n - 1):
        for j in range(i + 1, n):
            d = pos[i] - pos[j]
            d -= box * np.rint(d / box)
            r2 = np.dot(d, d)
            if r2 > cutoff**2:
                continue
            inv6 = 1.0 / r2**3
            energy += 4 * inv6 * (inv6 - 1)
            f = 24 * inv6 * (2 * inv6 - 1) / r2 * d
            force[i] += f
            force[j] -= f
    return force, energy


def lennard_jones_inputs(rng, n=480):
    lattice = np.indices((8, 8, 8)).reshape(3, -1).T[:n]
    return 1.15 * lattice + rng.normal(0, 0.04, (n, 3)), 9.2, 2.5
