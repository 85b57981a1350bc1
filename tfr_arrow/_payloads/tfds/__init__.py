"""TensorFlow Datasets: the nesting, shapes and types that features.json gives back to flat Examples."""
