"""Classes and maps of vectors, by scikit-learn."""

import importlib.util

import numpy as np

from pydl.models.checks import check_choice, check_integer, check_number

_PERPLEXITY = 30.0
_RESTART_WORK = 1e8  # multiply-adds in a step of all of k-means' starts together


def require(package: str) -> None:
    """Raise, with the remedy, unless a package of the `analysis` extra is installed."""
    if importlib.util.find_spec(package) is None:
        raise RuntimeError("this needs the analysis extra; install it with: pip install scikit-learn matplotlib")


def k_means(vectors: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The class (N,) of each of `vectors` (N, D). Classes are numbered in the order of their first members."""
    check_integer("the number of classes", k)
    if k is None or k > len(vectors):
        raise ValueError(f"{len(vectors)} words cannot make {k} classes")
    require("sklearn")
    from sklearn.cluster import KMeans

    starts = int(np.clip(_RESTART_WORK / (vectors.size * k), 1, 10))
    labels = KMeans(k, n_init=starts, random_state=seed).fit_predict(vectors)
    _, firsts, classes = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[classes]


def project(vectors: np.ndarray, method: str, perplexity: float | None, seed: int) -> np.ndarray:
    """Points (N, 2) for `vectors` (N, D)."""
    check_choice("method", method, ("tsne", "pca"))
    check_number("perplexity", perplexity)
    count, dim = vectors.shape
    if count < 2:
        raise ValueError(f"a plot needs at least 2 words, not {count}")
    if perplexity is not None and method != "tsne":
        raise ValueError("perplexity belongs to t-SNE, and has no effect on PCA")
    # At count - 1 every word is equally near to all others, and the picture is noise.
    if perplexity is not None and not 0 < perplexity < count - 1:
        raise ValueError(f"perplexity {perplexity:g} does not suit {count} words: it must be between 0 and {count - 1}")
    require("sklearn")
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    if (vectors == vectors[0]).all():
        return np.zeros((count, 2))
    vectors = np.pad(vectors, [(0, 0), (0, max(2 - dim, 0))])
    if method == "pca" or count <= 3:  # three points lie in a plane as they are
        return PCA(2, random_state=seed).fit_transform(vectors)
    perplexity = perplexity or min(_PERPLEXITY, (count - 1) / 3)
    # scikit-learn's smallest automatic rate, 50, throws a handful of points about at random.
    rate = max(count / 48, min(count / 4, 50))
    return TSNE(2, perplexity=perplexity, learning_rate=rate, random_state=seed).fit_transform(vectors)
