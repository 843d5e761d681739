"""torchvision's published weights, which exist only as pickles."""

import pickle
from collections.abc import Mapping
from typing import Any
from urllib.error import URLError

from torch import Tensor


def download_tensors(weights: Any) -> Mapping[str, Tensor]:
    """Reads them with torch's restricted reader, which refuses all but tensors."""
    try:
        return weights.get_state_dict(check_hash=True, weights_only=True)
    except URLError as error:
        raise OSError(f"cannot download {weights.url}: {error.reason}") from error
    except pickle.UnpicklingError as error:
        raise ValueError(f"torch's copy of {weights.url} holds more than tensors") from error
