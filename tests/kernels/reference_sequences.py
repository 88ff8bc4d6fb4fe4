"""The float64 twins of the kernels for ids, GRUs and RBMs."""

import numpy as np


def logistic(x):
    return (1 + np.tanh(x / 2)) / 2


class SequenceReference:
    def as_ids(self, x, count):
        return x.astype(np.int64) if np.isin(x, np.arange(count)).all() else None

    def one_hot(self, ids, count):
        return np.eye(count)[ids]

    def look_up(self, table, ids):
        return self.one_hot(ids, len(table)) @ table

    def look_up_gradient(self, ids, dy, out, accumulate):
        hits = self.one_hot(ids.ravel(), len(out))
        out[...] = hits.T @ dy.reshape(ids.size, out.shape[1]) + (out if accumulate else 0)

    def gru(self, from_input, from_state, state, first):
        x, h = np.array(from_input, np.float64), np.array(from_state, np.float64)
        update, reset = logistic(x[:2] + h[:2])
        candidate = np.tanh(x[2] + reset * h[2])
        old = state[:, first : first + update.shape[1]]
        return update * old + (1 - update) * candidate, np.array([update, reset, candidate, h[2]])

    def gru_gradient(self, gates, dy, state, first):
        update, reset, candidate, recalled = gates
        mine = np.s_[:, first : first + dy.shape[1]]
        d_update = dy * (state[mine] - candidate) * update * (1 - update)
        d_candidate = dy * (1 - update) * (1 - candidate**2)
        d_reset = d_candidate * recalled * reset * (1 - reset)
        d_state = np.zeros(state.shape)
        d_state[mine] = dy * update
        return [d_update, d_reset, d_candidate], [d_update, d_reset, d_candidate * reset], d_state

    def sample(self, means, gaussian, key, rows):
        draws = np.empty(means.shape)
        fill = self.fill_normal if gaussian else self.fill_uniform
        for out, row in zip(draws, rows, strict=True):
            fill(out, key, row * means.shape[1], 0, 1)
        return means + draws if gaussian else (draws < means).astype(np.float64)
