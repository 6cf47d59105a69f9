"""Growing one structured tree (Dollár and Zitnick, 2015).

At each node the label patches are clustered into two groups, and the split of least entropy is learned for those.
"""

import numpy as np

from regsure.compiled import compiled

_SEARCH_SAMPLES = 3000  # More would choose the same split.
_CLUSTER_SAMPLES = 256  # Enough to find the first principal component.
_POWER_ITERATIONS = 6
_PURE_VARIANCE = 0.002  # Label patches that vary less, for each bit, make a leaf.
_MAX_DEPTH = 40

# The columns of a tree's table of nodes. LEFT_CHILD is 0 at a leaf, and the right child follows the left.
FEATURE, THRESHOLD, LEFT_CHILD, DEPTH, START, STOP = range(6)


@compiled
def _cluster(descriptors: np.ndarray, members: np.ndarray, groups: np.ndarray) -> float:
    """Fill `groups` with the sign of each member's first principal component. Returns the mean variance of a bit."""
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
    for step in range(_POWER_ITERATIONS):
        last = step == _POWER_ITERATIONS - 1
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
    total = len(members)
    ones = 0
    low, high = 255, 0
    for i in range(total):
        value = int(values[members[i]])
        counts[value, groups[i]] += 1
        ones += groups[i]
        low, high = min(low, value), max(high, value)
    best, threshold = np.inf, 0
    left, left_ones = 0, 0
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
def _partition(samples: np.ndarray, values: np.ndarray, threshold: int, spare: np.ndarray) -> int:
    """Move the samples with `value <= threshold` to the front, and count them. Both parts stay in memory order."""
    lefts, rights = 0, 0
    for i in range(len(samples)):
        if values[samples[i]] <= threshold:
            samples[lefts] = samples[i]
            lefts += 1
        else:
            spare[rights] = samples[i]
            rights += 1
    for i in range(rights):
        samples[lefts + i] = spare[i]
    return lefts


@compiled
def grow_tree(
    features: np.ndarray, descriptors: np.ndarray, order: np.ndarray, draws: np.ndarray, tries: int, leaf_size: int
) -> np.ndarray:
    """The table of a tree's nodes, grown breadth first.

    `features` is (feature, sample) and `descriptors` (sample, bit). `order` lists this tree's samples, and is
    rearranged so that each node's are `order[start:stop]`. `draws` is a long list of random feature numbers.
    """
    nodes = np.zeros((2 * len(order) // leaf_size + 1, STOP + 1), np.int32)
    nodes[0, STOP] = len(order)
    n_log_n = np.zeros(_SEARCH_SAMPLES + 1)
    for n in range(1, len(n_log_n)):
        n_log_n[n] = n * np.log(n)
    chosen = np.zeros(_SEARCH_SAMPLES, np.int32)
    groups = np.zeros(_SEARCH_SAMPLES, np.uint8)
    counts = np.zeros((256, 2), np.int32)
    spare = np.zeros(len(order), np.int32)
    node = -1
    used = 1  # Rows of the table.
    drawn = 0
    while node + 1 < used:
        node += 1
        start, stop = nodes[node, START], nodes[node, STOP]
        if stop - start < 2 * leaf_size or nodes[node, DEPTH] == _MAX_DEPTH:
            continue
        members = chosen[: min(stop - start, _SEARCH_SAMPLES)]
        for i in range(len(members)):
            members[i] = order[start + i * (stop - start) // len(members)]
        if _cluster(descriptors, members, groups) < _PURE_VARIANCE:
            continue
        best = np.inf
        for _ in range(tries):
            drawn += 1
            feature = draws[drawn % len(draws)]
            entropy, threshold = _best_threshold(features[feature], members, groups, leaf_size, counts, n_log_n)
            if entropy < best:
                best = entropy
                nodes[node, FEATURE] = feature
                nodes[node, THRESHOLD] = threshold
        if best == np.inf:
            continue
        middle = start + _partition(order[start:stop], features[nodes[node, FEATURE]], nodes[node, THRESHOLD], spare)
        left, right = used, used + 1
        nodes[node, LEFT_CHILD] = left
        nodes[left, DEPTH] = nodes[right, DEPTH] = nodes[node, DEPTH] + 1
        nodes[left, START], nodes[left, STOP] = start, middle
        nodes[right, START], nodes[right, STOP] = middle, stop
        used += 2
    return nodes[:used]
