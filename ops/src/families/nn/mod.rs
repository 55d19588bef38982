//! The layers of neural networks.

pub(crate) mod attention;
mod batchnorm;
mod columns;
pub(crate) mod convolution;
mod criss_cross;
mod folding;
mod linear_attention;
pub(crate) mod normalization;
mod patches;
pub(crate) mod pooling;
pub(crate) mod rotary;
mod rows;
mod small_layers;
mod softmax;
pub(crate) mod window;
