//! Einsum equations, parsed to numbered labels.

use eggfuse_ir::{Dim, MAX_RANK, Sizes};

/// An equation with its ellipsis spelled out. Labels are numbered from 0 in order of appearance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Equation {
    pub inputs: Vec<Vec<usize>>,
    pub output: Vec<usize>,
    names: Vec<Name>,
}

/// The derived order is that of an implicit output: the ellipsis, then letters by character code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    /// An axis under the ellipsis, counted back from its end as -1, -2, ...
    Ellipsis(isize),
    Letter(char),
}

impl Equation {
    /// Parses `text` for operands of the given ranks.
    pub fn parse(text: &str, ranks: impl ExactSizeIterator<Item = usize>) -> Result<Equation, String> {
        Equation::parse_for(text, &ranks.collect::<Sizes>())
    }

    fn parse_for(text: &str, ranks: &[usize]) -> Result<Equation, String> {
        Equation::parse_compact(&text.replace(char::is_whitespace, ""), ranks)
            .map_err(|message| format!("in the equation {text:?}: {message}"))
    }

    fn parse_compact(text: &str, ranks: &[usize]) -> Result<Equation, String> {
        let (left, right) = text.split_once("->").map_or((text, None), |(left, right)| (left, Some(right)));
        if left.split(',').count() != ranks.len() {
            return Err(format!("expected {} operands, found {}", left.split(',').count(), ranks.len()));
        }
        let mut equation = Equation { inputs: Vec::new(), output: Vec::new(), names: Vec::new() };
        let mut ellipsis_rank = 0;
        for (term, &rank) in left.split(',').zip(ranks) {
            let letters = term.chars().filter(|&c| c != '.').count();
            let names = parse_term(term, rank.min(MAX_RANK).saturating_sub(letters))?;
            if names.len() != rank {
                return Err(format!("{term:?} names {letters} axes, but its operand has {rank}"));
            }
            ellipsis_rank = ellipsis_rank.max(rank - letters);
            let labels = names.into_iter().map(|name| equation.label(name)).collect();
            equation.inputs.push(labels);
        }
        let output = match right {
            Some(term) => parse_term(term, ellipsis_rank)?,
            None => equation.implicit_output(),
        };
        for name in output {
            match equation.names.iter().position(|&known| known == name) {
                Some(label) if !equation.output.contains(&label) => equation.output.push(label),
                Some(_) => return Err(format!("the output repeats {name}")),
                None => return Err(format!("the output has {name}, which no operand has")),
            }
        }
        Ok(equation)
    }

    pub fn label_count(&self) -> usize {
        self.names.len()
    }

    /// The size of each label. Across operands, a size of 1 broadcasts.
    pub fn label_sizes(&self, shapes: &[&[Dim]]) -> Result<Vec<Dim>, String> {
        let mut sizes = vec![Dim::ONE; self.label_count()];
        for (labels, shape) in self.inputs.iter().zip(shapes) {
            for (axis, (&label, dim)) in labels.iter().zip(*shape).enumerate() {
                let diagonal =
                    labels[..axis].iter().position(|&earlier| earlier == label).map(|at| &shape[at]);
                let known = diagonal.or((*dim != 1 && sizes[label] != 1).then_some(&sizes[label]));
                if let Some(known) = known.filter(|&known| known != dim) {
                    return Err(format!("{} has the sizes {known} and {dim}", self.names[label]));
                }
                if *dim != 1 {
                    sizes[label] = dim.clone();
                }
            }
        }
        Ok(sizes)
    }

    fn label(&mut self, name: Name) -> usize {
        self.names.iter().position(|&known| known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.names.len() - 1
        })
    }

    fn implicit_output(&self) -> Vec<Name> {
        let uses = |label| self.inputs.iter().flatten().filter(|&&used| used == label).count();
        let kept = |&(label, name): &(usize, &Name)| matches!(name, Name::Ellipsis(_)) || uses(label) == 1;
        let mut names: Vec<Name> =
            self.names.iter().enumerate().filter(kept).map(|(_, &name)| name).collect();
        names.sort();
        names
    }
}

fn parse_term(term: &str, ellipsis_rank: usize) -> Result<Vec<Name>, String> {
    let (before, axes, after) = term.split_once("...").map_or((term, 0, ""), |(a, b)| (a, ellipsis_rank, b));
    if let Some(stray) = before.chars().chain(after.chars()).find(|c| !c.is_ascii_alphabetic()) {
        return Err(format!("expected letters and at most one `...` in {term:?}, found {stray:?}"));
    }
    let ellipsis = (-(axes as isize)..0).map(Name::Ellipsis);
    Ok(before.chars().map(Name::Letter).chain(ellipsis).chain(after.chars().map(Name::Letter)).collect())
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Name::Ellipsis(axis) => write!(f, "axis {axis} of the ellipsis"),
            Name::Letter(letter) => write!(f, "the label {letter:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_implicit_output_is_the_ellipsis_then_lone_labels_with_capitals_first() {
        let equation = Equation::parse("a...j, ...jB", [4, 3].into_iter()).unwrap();
        assert_eq!(equation.inputs, [vec![0, 1, 2, 3], vec![2, 3, 4]]);
        assert_eq!(equation.output, [1, 2, 4, 0]);
    }

    #[test]
    fn errors_name_the_term() {
        let error = Equation::parse("ij,jk->ik", [3, 2].into_iter()).unwrap_err();
        assert_eq!(error, r#"in the equation "ij,jk->ik": "ij" names 2 axes, but its operand has 3"#);
        assert!(Equation::parse("i..j", [2].into_iter()).unwrap_err().contains("found '.'"));
    }
}
