//! A tensor compiler that finds fusions by equality saturation and runs transformers on CPUs.
