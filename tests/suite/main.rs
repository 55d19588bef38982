//! The integration tests, in one binary with a module for each subject.

#[macro_use]
mod support;

mod accumulation;
mod attention;
mod autodiff;
mod bad_values;
mod batchnorm;
mod calls;
mod command;
mod criss_cross;
mod ctc;
mod cuda_sources;
mod epilogues;
mod files;
mod flow;
mod fusion;
mod fuzz;
mod gradients;
mod graphs;
mod hostile_calls;
mod indexing;
mod kinks;
mod linear;
mod loading;
mod matrix;
mod migration;
mod modes;
mod nd4j;
mod onnx;
mod planner;
mod random_graphs;
mod recurrent;
mod reference;
mod samediff;
mod shape_ops;
mod shapes;
mod signals;
mod spatial;
mod stored;
mod stress;
mod supervisor;
mod sync;
mod training;
mod transducer;
mod variables;
