//! Tests of fusion as a whole. Those of single rules are beside the rules.

mod declared_ops;
mod depth;
mod extremes;
mod products;
mod respell;
mod several_results;
mod support;
mod survival;
mod user_rules;
