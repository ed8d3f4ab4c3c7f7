//! The stated error bound of each elementary function, on every instruction set.
#![allow(unsafe_code)]

use eggfuse_kernels::simd::{Kernel, MAX_LANES, Simd};
use eggfuse_kernels::{Isa, math};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Exp,
    Log,
    Log1p,
    Erf,
    Tanh,
    Sigmoid,
    Sin,
    Cos,
    Atan,
    Pow,
}

impl Function {
    const UNARY: [Function; 9] = {
        use Function::*;
        [Exp, Log, Log1p, Erf, Tanh, Sigmoid, Sin, Cos, Atan]
    };

    /// The exact result, and how many ulp from it are allowed.
    fn exact(self, x: f64, y: f64) -> (f64, f64) {
        match self {
            Function::Exp => (x.exp(), 2.0),
            Function::Log => (x.ln(), 2.0),
            Function::Log1p => (x.ln_1p(), 3.0),
            Function::Erf => (libm::erf(x), 8.0),
            Function::Tanh => (x.tanh(), 7.0),
            Function::Sigmoid => (1.0 / (1.0 + (-x).exp()), 5.0),
            Function::Sin => (x.sin(), 3.0),
            Function::Cos => (x.cos(), 3.0),
            Function::Atan => (x.atan(), 3.0),
            Function::Pow => (x.powf(y), 1.0 + y.abs().min(400.0) / 32.0),
        }
    }

    fn apply(self, isa: Isa, x: &[f32], y: &[f32]) -> Vec<f32> {
        isa.dispatch(Apply(self, x, y))
    }

    fn check(self, x: &[f32], y: &[f32]) {
        let exact: Vec<_> = x.iter().zip(y).map(|(&x, &y)| self.exact(x.into(), y.into())).collect();
        for isa in Isa::available() {
            for (at, (got, &(exact, bound))) in self.apply(isa, x, y).into_iter().zip(&exact).enumerate() {
                let may_flush = self == Function::Sigmoid && exact < f32::MIN_POSITIVE.into() && got == 0.0;
                let (error, x, y) = (ulps(got, exact), x[at], y[at]);
                assert!(
                    error <= bound || may_flush,
                    "{isa}: {self:?}({x:e}, {y:e}) is {exact:e}, not {got:e}: {error} ulp"
                );
            }
        }
    }
}

struct Apply<'a>(Function, &'a [f32], &'a [f32]);

impl Kernel for Apply<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Vec<f32> {
        let mut results = Vec::with_capacity(self.1.len() + MAX_LANES);
        for (x, y) in self.1.chunks(S::LANES).zip(self.2.chunks(S::LANES)) {
            // SAFETY: each chunk holds that many floats, and no more than a vector.
            let (x, y) =
                unsafe { (simd.load_partial(x.as_ptr(), x.len()), simd.load_partial(y.as_ptr(), y.len())) };
            let result = match self.0 {
                Function::Exp => math::exp(&simd, x),
                Function::Log => math::log(&simd, x),
                Function::Log1p => math::log1p(&simd, x),
                Function::Erf => math::erf(&simd, x),
                Function::Tanh => math::tanh(&simd, x),
                Function::Sigmoid => math::sigmoid(&simd, x),
                Function::Sin => math::sin(&simd, x),
                Function::Cos => math::cos(&simd, x),
                Function::Atan => math::atan(&simd, x),
                Function::Pow => math::pow(&simd, x, y),
            };
            results.extend(&simd.to_array(result)[..S::LANES]);
        }
        results.truncate(self.1.len());
        results
    }
}

/// Infinite for the wrong sign, for NaN on one side only, and for missing an exact zero or infinity.
fn ulps(got: f32, exact: f64) -> f64 {
    if got.to_bits() == (exact as f32).to_bits() || got.is_nan() && exact.is_nan() {
        return 0.0;
    }
    if got.is_nan()
        || !exact.is_finite()
        || exact == 0.0
        || got.is_sign_negative() != exact.is_sign_negative()
    {
        return f64::INFINITY;
    }
    let cut = |x: f64| x.abs().min(2f64.powi(128));
    let exponent = libm::ilogb(exact).clamp(-126, 127);
    (cut(got.into()) - cut(exact)).abs() / 2f64.powi(exponent - 23)
}

fn special_values() -> Vec<f32> {
    let positive =
        [0.0, 1e-45, f32::MIN_POSITIVE, 0.5, 1.0, 2.0, 2.5, 3.0, 1e10, f32::MAX, f32::INFINITY, f32::NAN];
    positive.into_iter().flat_map(|x| [x, -x]).collect()
}

#[test]
fn each_function_keeps_its_bound_across_the_range() {
    let mut x: Vec<f32> = (0..=u32::MAX).step_by(16_411).map(f32::from_bits).collect();
    x.extend((-110_000..110_000).map(|step| step as f32 / 1000.0));
    // The sine and the cosine are hardest near their zeros.
    x.extend(
        (0..400_000).step_by(7).map(|quarter| (f64::from(quarter) * std::f64::consts::FRAC_PI_2) as f32),
    );
    x.extend(special_values());
    Function::UNARY.into_iter().for_each(|function| function.check(&x, &x));
}

#[test]
#[ignore = "takes about half an hour"]
fn each_function_keeps_its_bound_for_every_float() {
    for high in 0..=u32::from(u16::MAX) {
        let x: Vec<f32> = (0..1 << 16).map(|low| f32::from_bits(high << 16 | low)).collect();
        Function::UNARY.into_iter().for_each(|function| function.check(&x, &x));
    }
}

/// Otherwise GELU of a large negative number would not be 0.
#[test]
fn s_shaped_functions_saturate_exactly() {
    for isa in Isa::available() {
        for (function, start) in [(Function::Erf, 4f32), (Function::Tanh, 9.1)] {
            let x: Vec<f32> = (start.to_bits()..f32::MAX.to_bits())
                .step_by(9973)
                .map(|bits| -f32::from_bits(bits))
                .collect();
            assert!(function.apply(isa, &x, &x).iter().all(|&y| y == -1.0), "{isa}: {function:?}");
        }
    }
}

#[test]
fn powers_keep_their_bound_and_their_special_cases() {
    let (mut random, special) = (SmallRng::seed_from_u64(1), special_values());
    let mut pairs: Vec<(f32, f32)> =
        special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y))).collect();
    for _ in 0..100_000 {
        let mut any = || f32::from_bits(random.random());
        let (x, y) = (any(), any());
        pairs.extend([
            (x, y),
            (x, random.random_range(-2.0..2.0)),
            (random.random_range(0.0..3.0), random.random_range(-200.0..200.0)),
        ]);
        pairs.push((random.random_range(-20.0..20.0), random.random_range(-12..12) as f32));
        let near_one: f32 = 1.0 + random.random_range(-1e-3..1e-3);
        pairs.push((near_one, random.random_range(-1e5..1e5)));
    }
    let (x, y): (Vec<f32>, Vec<f32>) = pairs.into_iter().unzip();
    Function::Pow.check(&x, &y);
}

#[test]
fn a_power_that_a_float_holds_is_exact() {
    let exact = |x: f64| Some(x as f32).filter(|&near| near.is_normal() && f64::from(near) == x);
    let mut cases = Vec::new();
    // Each is a power of one root, so that fractional exponents are covered too.
    for root in (-4096..=4096).flat_map(|whole| [1.0, 0.125, 1024.0].map(|unit| f64::from(whole) * unit)) {
        let powers = (1..).map_while(|n| exact(root.powi(n)).map(|power| (n as f32, power))).take(127);
        for (n, power) in powers {
            cases.push((root as f32, n, power));
            for degree in [2, 4].into_iter().filter(|_| root > 0.0) {
                cases.extend(exact(root.powi(degree)).map(|base| (base, n / degree as f32, power)));
            }
        }
    }
    let (x, y): (Vec<f32>, Vec<f32>) = cases.iter().map(|&(x, y, _)| (x, y)).unzip();
    for isa in Isa::available() {
        for (found, (x, y, power)) in Function::Pow.apply(isa, &x, &y).into_iter().zip(&cases) {
            assert_eq!(found, *power, "{x}^{y} on {isa}");
        }
    }
}
