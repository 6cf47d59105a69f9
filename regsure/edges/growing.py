"""Growing one structured tree: at each node the label patches are clustered, and an entropy split is learned."""

import numpy as np

from regsure.compiled import compiled

_SEARCH_SAMPLES = 3000  # More would choose the same split.
_CLUSTER_SAMPLES = 256
_MAX_DEPTH = 40


@compiled
def _cluster(descriptors: np.ndarray, members: np.ndarray, groups: np.ndarray) -> float:
    """Part the members by the sign of their first principal component. Returns their variance for each bit."""
    count, width = len(members), descriptors.shape[1]
    mean, axis, update = np.zeros(width, np.float32), np.zeros(width, np.float32), np.zeros(width, np.float32)
    for member in members:
        for j in range(width):
            mean[j] += descriptors[member, j]
    variance = 0.0
    for j in range(width):
        mean[j] /= count
        variance += mean[j] * (1 - mean[j])
    # The power iteration starts from the oddest member, so that a rare kind of patch is not overlooked.
    farthest = np.float32(-1)
    for member in members:
        distance = np.float32(0)
        for j in range(width):
            distance += abs(np.float32(descriptors[member, j]) - mean[j])
        if distance > farthest:
            farthest = distance
            for j in range(width):
                axis[j] = descriptors[member, j] - mean[j]
    for step in range(6):
        last = step == 5
        length = np.float32(1e-12)
        for j in range(width):
            length += axis[j] * axis[j]
        for j in range(width):
            update[j] = axis[j] / np.sqrt(length)
        for i in range(0, count, 1 if last else 1 + count // _CLUSTER_SAMPLES):
            row = descriptors[members[i]]
            along = np.float32(0)
            for j in range(width):
                along += (np.float32(row[j]) - mean[j]) * axis[j]
            groups[i] = along > 0
            if not last:
                for j in range(width):
                    update[j] += (np.float32(row[j]) - mean[j]) * along
        for j in range(width):
            axis[j] = update[j]
    return variance / width


@compiled
def _best_threshold(
    values: np.ndarray, members: np.ndarray, groups: np.ndarray, least: int, counts: np.ndarray, n_log_n: np.ndarray
) -> tuple[float, int]:
    """The entropy left by the best split `value <= threshold`, and that threshold. `counts` comes and goes empty."""
    total, ones, low, high = len(members), 0, 255, 0
    for i in range(total):
        value = int(values[members[i]])
        counts[value, groups[i]] += 1
        ones += groups[i]
        low, high = min(low, value), max(high, value)
    best, threshold, left, left_ones = np.inf, 0, 0, 0
    for value in range(low, high + 1):
        left += counts[value, 0] + counts[value, 1]
        left_ones += counts[value, 1]
        counts[value, 0] = counts[value, 1] = 0
        right, right_ones = total - left, ones - left_ones
        if left >= least and right >= least:
            entropy = n_log_n[left] - n_log_n[left_ones] - n_log_n[left - left_ones]
            entropy += n_log_n[right] - n_log_n[right_ones] - n_log_n[right - right_ones]
            if entropy < best:
                best, threshold = entropy, value
    return best, threshold


@compiled
def grow_tree(
    features: np.ndarray, descriptors: np.ndarray, order: np.ndarray, draws: np.ndarray, tries: int, leaf_size: int
) -> np.ndarray:
    """Rows of (feature, threshold, left child or 0, depth, start, stop); the right child follows the left.

    `features` is (feature, sample) and `descriptors` (sample, bit). `order` lists this tree's samples, and is
    rearranged so that each node's are `order[start:stop]`. `draws` is a long list of random feature numbers.
    """
    nodes = np.zeros((2 * len(order) // leaf_size + 1, 6), np.int32)
    nodes[0, 5] = len(order)
    n_log_n = np.zeros(_SEARCH_SAMPLES + 1)
    for n in range(1, len(n_log_n)):
        n_log_n[n] = n * np.log(n)
    chosen, groups = np.zeros(_SEARCH_SAMPLES, np.int32), np.zeros(_SEARCH_SAMPLES, np.uint8)
    counts, spare = np.zeros((256, 2), np.int32), np.zeros(len(order), np.int32)
    node, used, drawn = -1, 1, 0
    while node + 1 < used:
        node += 1
        start, stop = nodes[node, 4], nodes[node, 5]
        if stop - start < 2 * leaf_size or nodes[node, 3] == _MAX_DEPTH:
            continue
        members = chosen[: min(stop - start, _SEARCH_SAMPLES)]
        for i in range(len(members)):
            members[i] = order[start + i * (stop - start) // len(members)]
        if _cluster(descriptors, members, groups) < 0.002:
            continue
        best = np.inf
        for _ in range(tries):
            drawn += 1
            feature = draws[drawn % len(draws)]
            entropy, threshold = _best_threshold(features[feature], members, groups, leaf_size, counts, n_log_n)
            if entropy < best:
                best, nodes[node, 0], nodes[node, 1] = entropy, feature, threshold
        if best == np.inf:
            continue
        # A stable partition keeps the samples in memory order.
        middle, rights = start, 0
        for i in range(start, stop):
            if features[nodes[node, 0], order[i]] <= nodes[node, 1]:
                order[middle] = order[i]
                middle += 1
            else:
                spare[rights] = order[i]
                rights += 1
        for i in range(rights):
            order[middle + i] = spare[i]
        nodes[node, 2] = used
        nodes[used, 3], nodes[used, 4], nodes[used, 5] = nodes[node, 3] + 1, start, middle
        nodes[used + 1, 3], nodes[used + 1, 4], nodes[used + 1, 5] = nodes[node, 3] + 1, middle, stop
        used += 2
    return nodes[:used]
