"""Problems: finite MDPs as data, control tasks as tensors, and the bridge to Gymnasium."""
