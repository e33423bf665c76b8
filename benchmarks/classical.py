"""Test error of MiniRocket with ridge regression on the whole raw signal. Needs sktime."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fewbytes import cli
from fewbytes.errors import UserError
from fewbytes.front_ends.fixed_filters import TAPS
from train.data.datasets import Dataset
from train.data.options import add_data_options, dataset_from_options


def minirocket_error(data: Dataset, seed: int = 0) -> float:
    """In percent, by the recipe of Dempster, Schmidt and Webb (2021): 10,000 features, and the
    ridge that leave-one-out validation of the training part chooses.
    """
    sample = data.sample_type
    if sample.kind != "signal" or sample.rows < TAPS or not data.test:
        raise UserError(f"MiniRocket needs signals of {TAPS} or more instants, with a test part.")
    try:
        from numba import get_num_threads
        from sktime.transformations.rocket import MiniRocketMultivariate
    except ImportError:
        raise UserError(
            "MiniRocket is not installed; run pip install -c constraints.txt sktime numba."
        ) from None

    def channels_first(x: NDArray[Any]) -> NDArray[np.float32]:
        maps = np.moveaxis(x.reshape(-1, *sample.axes), 4, 1)
        return np.ascontiguousarray(maps.reshape(len(x), sample.channels, -1), np.float32)

    # A kernel adds channels up, so none may drown the others by its unit.
    x, test_x = channels_first(data.train.x), channels_first(data.test.x)
    mean, spread = x.mean(axis=(0, 2), keepdims=True), x.std(axis=(0, 2), keepdims=True) + 1e-30
    rocket = MiniRocketMultivariate(n_jobs=get_num_threads(), random_state=seed)
    rocket.fit((x - mean) / spread)
    features, asked = (rocket.transform((each - mean) / spread).to_numpy() for each in (x, test_x))
    ridge = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 3, 10)))
    return 100 * float(np.mean(ridge.fit(features, data.train.y).predict(asked) != data.test.y))


def main() -> None:
    parser = cli.Parser("benchmarks.classical", __doc__, "--data activity.npz")
    add_data_options(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the split and of the kernels")
    args = parser.parse_args()
    data = dataset_from_options(args, args.data, args.test)
    error_percent = minirocket_error(data, args.seed)
    print(f"MiniRocket gets {error_percent:.2f}% of {len(data.test or ()):,} test samples wrong.")


if __name__ == "__main__":
    cli.run(main)
