//! Small ONNX models, built in code, imported and run on the reference evaluator.

mod arrays;
mod attention;
mod build;
mod control;
mod files;
mod manual;
mod operators;
mod resize;
mod shapes;
mod size_arithmetic;
mod windows;
