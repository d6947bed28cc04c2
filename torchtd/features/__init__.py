"""Fixed maps from observations to features, as modules without parameters.

Dense features are real-valued, and have the attribute `shape`. Binary features have `num_features`,
and return only the indices of their ones, which `SparseLinear` takes. `Dense` turns those indices
into vectors of zeros and ones for any other network. Features whose `indicators` is true are zeros
and ones, and `algo.normalize` leaves them so.
"""

from torchtd.features.binary import Aggregation, Dense, Tiles
from torchtd.features.dense import Fixed, Fourier, Lookup, OneHot, Raw, Scaled

__all__ = ["Aggregation", "Dense", "Fixed", "Fourier", "Lookup", "OneHot", "Raw", "Scaled", "Tiles"]
