//! Splits C++ and CUDA text into tokens, so that code is found whatever its layout and comments.

/// A word, a number, a literal or one punctuation mark.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
    pub end: usize,
    /// It is the first of its line. A line that ends in a backslash goes on in the next.
    pub starts_line: bool,
}

impl Token<'_> {
    pub fn is_name(&self) -> bool {
        matches!(self.text.as_bytes()[0], b'a'..=b'z' | b'A'..=b'Z' | b'_') && !self.text.ends_with('"')
    }
}

/// The place just after `mark`, or the end of the text.
fn after(bytes: &[u8], from: usize, mark: &[u8]) -> usize {
    memchr::memmem::find(&bytes[from..], mark).map_or(bytes.len(), |at| from + at + mark.len())
}

/// A quote that its line does not close, as in the text of an `#error`, stands for itself.
fn end_of_literal(bytes: &[u8], start: usize) -> usize {
    let mut place = start + 1;
    while place < bytes.len() && bytes[place] != b'\n' {
        if bytes[place] == bytes[start] {
            return place + 1;
        }
        place += if bytes[place] == b'\\' { 2 } else { 1 };
    }
    start + 1
}

fn end_of_word(bytes: &[u8], start: usize) -> usize {
    let (mut end, is_number) = (start, bytes[start].is_ascii_digit());
    while let [byte @ (b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'\''), ..] = bytes[end..]
        && (is_number || byte != b'\'')
    {
        end += 1;
    }
    match bytes[start..] {
        [b'R', b'"', ..] => {
            let open = after(bytes, end, b"(");
            after(bytes, open, &[b")", &bytes[end + 1..(open - 1).max(end + 1)], b"\""].concat())
        }
        _ => end,
    }
}

pub(crate) fn of(bytes: &[u8]) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let (mut start, mut starts_line) = (if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 }, true);
    while start < bytes.len() {
        let next = if start + 1 < bytes.len() { bytes[start + 1] } else { 0 };
        let (end, is_token) = match (bytes[start], next) {
            (b'\n', _) => {
                starts_line = true;
                (start + 1, false)
            }
            (b' ' | b'\t' | b'\r' | b'\x0c', _) => (start + 1, false),
            (b'\\', b'\n') => (start + 2, false),
            (b'/', b'/') => {
                let mut ends = memchr::memchr_iter(b'\n', &bytes[start..]).map(|at| start + at);
                // A backslash takes the next line into the comment.
                (ends.find(|end| bytes[end - 1] != b'\\').unwrap_or(bytes.len()), false)
            }
            (b'/', b'*') => (after(bytes, start + 2, b"*/"), false),
            (b'"' | b'\'', _) => (end_of_literal(bytes, start), true),
            (b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_', _) => (end_of_word(bytes, start), true),
            _ => (start + 1, true),
        };
        if is_token {
            let text = str::from_utf8(&bytes[start..end]).unwrap_or("\"\"");
            tokens.push(Token { text, start, end, starts_line });
            starts_line = false;
        }
        start = end;
    }
    tokens
}

/// The tokens of each line that has any.
pub(crate) fn lines<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    tokens.chunk_by(|_, next| !next.starts_line)
}

/// The place of the bracket that closes the one at `open`.
pub(crate) fn closing(tokens: &[Token<'_>], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        match tokens[at].text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        depth == 0
    })
}

/// The word after the `#`, if the line is a directive.
pub(crate) fn directive<'a>(line: &[Token<'a>]) -> Option<&'a str> {
    (line.first()?.text == "#").then(|| line.get(1).map_or("", |token| token.text))
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_vanish_and_literals_stay_whole() {
        let text = "#define A \\\n 1'000 // x \\\n y\nf(\"a\\\"//\", '\"', /* } */ R\"x()\")x\"); don't";
        let tokens = super::of(text.as_bytes());
        let lines: Vec<Vec<_>> =
            super::lines(&tokens).map(|line| line.iter().map(|token| token.text).collect()).collect();
        assert_eq!(lines[0], ["#", "define", "A", "1'000"]);
        assert_eq!(
            lines[1],
            ["f", "(", "\"a\\\"//\"", ",", "'\"'", ",", "R\"x()\")x\"", ")", ";", "don", "'", "t"]
        );
        assert_eq!(super::closing(&tokens, 5), Some(11));
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let junk: Vec<u8> =
                (0..rng.usize(..12)).map(|_| *rng.choice(b"R\"'()/*\\\n\xff").unwrap()).collect();
            assert!(super::of(&junk).iter().all(|token| token.start < token.end && token.end <= junk.len()));
        }
    }
}
