//! Ending generated text at a stop string, which may span any number of pieces.

pub(super) struct Stops {
    texts: Vec<String>,
    /// The end of the text so far, which may turn out to begin one.
    held: String,
}

impl Stops {
    pub(super) fn new(texts: &[String]) -> Stops {
        Stops { texts: texts.into(), held: String::new() }
    }

    /// What may now be shown, and whether a stop string follows it. `None` is the end, which gives out what is held.
    pub(super) fn push(&mut self, piece: Option<&str>) -> (String, bool) {
        self.held.extend(piece);
        let mut text = std::mem::take(&mut self.held);
        if let Some(start) = self.texts.iter().filter_map(|stop| text.find(stop)).min() {
            text.truncate(start);
            return (text, true);
        }
        let may_begin =
            |&at: &usize| piece.is_some() && self.texts.iter().any(|stop| stop.starts_with(&text[at..]));
        let start = text.char_indices().map(|(at, _)| at).find(may_begin);
        self.held = text.split_off(start.unwrap_or(text.len()));
        (text, false)
    }
}

#[cfg(test)]
mod tests {
    use super::Stops;

    #[test]
    fn text_waits_only_while_it_may_be_a_stop() {
        let mut stops = Stops::new(&["語!".into(), "end".into()]);
        for (piece, shown, is_stopped) in [
            ("a語", "a", false),
            ("?e", "語?", false),
            ("n", "", false),
            ("e", "en", false),
            ("nd語!", "", true),
        ] {
            assert_eq!(stops.push(Some(piece)), (shown.into(), is_stopped));
        }
        assert_eq!((stops.push(Some("xen")).0, stops.push(None).0), ("x".into(), "en".into()));
    }
}
