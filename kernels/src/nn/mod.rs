//! The layers of neural networks.

pub mod attention;
pub mod channels;
pub mod conv;
pub mod criss_cross;
pub mod fold;
pub mod pool;
pub mod window;
