//! Finds device variables that headers define. Each file that includes such a header has its own, and the host
//! may need to know it, so those files must be compiled as they are.

use crate::source::{Token, tokens};
use crate::{compile::graph::Graph, model::endings, prelude::*, source::tokens::closing};

const SPACES: [&str; 3] = ["__device__", "__constant__", "__managed__"];

/// All files share a variable in a function template that is not `static`, and the host cannot name it.
fn is_in_shared_template(code: &[Token<'_>], at: usize) -> bool {
    let holds_it = |open: &usize| code[*open].text == "{" && closing(code, *open) > Some(at);
    (1..at).rev().find(holds_it).is_some_and(|open| {
        let head = code[..open].iter().rev().map(|token| token.text).take_while(|text| !";{}".contains(text));
        let head: Vec<_> = head.collect();
        head.first() == Some(&")") && head.contains(&"template") && !head.contains(&"static")
    })
}

fn defines_variable(code: &[Token<'_>]) -> bool {
    let is_variable = |at: usize| {
        let line = code[..=at].iter().rposition(|token| token.starts_line).unwrap_or(0);
        // A lambda, or another name for the keyword.
        if at > 0 && code[at - 1].text == "]" || code[line].text == "#" && at == line + 3 {
            return false;
        }
        let before = code[..at].iter().rev().take_while(|token| token.is_name());
        let (mut words, mut next): (Vec<_>, _) = (before.map(|token| token.text).collect(), at);
        loop {
            next += 1;
            match code.get(next).map_or("", |token| token.text) {
                "__align__" | "alignas" | "__attribute__" => next = closing(code, next + 1).unwrap_or(next),
                "=" | ";" | "[" | "{" => return !words.iter().any(|word| word.is_among("extern constexpr")),
                "(" | ")" | "operator" | "#" | "" => return false,
                word => words.push(word),
            }
        }
    };
    let mut marks = (0..code.len()).filter(|at| SPACES.contains(&code[*at].text));
    marks.any(|at| is_variable(at) && !is_in_shared_template(code, at))
}

pub(super) fn header_with_variable(Graph { files, .. }: &Graph) -> Option<&str> {
    let is_own = |name: &&String| {
        let is_read = name.starts_with_any(&["source/src/", "build/"]) && endings::is_header(name);
        is_read && !name.starts_with("build/include/nccl_device")
    };
    let mut marked =
        files.0.keys().filter(is_own).filter(|name| SPACES.iter().any(|word| files.holds(name, word)));
    Some(marked.find(|name| defines_variable(&tokens::of(&files.0[*name])))?.trim_start_matches("source/"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_variable_is_told_from_a_function_a_lambda_and_a_declaration() {
        for (text, expected) in [
            ("static __device__ int count = 1;", true),
            ("__constant__ __align__(16) float scales[4];", true),
            ("namespace { __managed__ Pair<int, int> pair; }", true),
            ("template<class = void> int zero() { __device__ static int it = 0; return it; }", false),
            ("template<class = void> static int next() { __device__ static int it; return it++; }", true),
            ("extern __device__ int count; __device__ bool operator==(A, A);", false),
            ("__device__ constexpr int four = 4; static __device__ int f() { return 1; }", false),
            ("auto f = [&] __device__ { return 1; };\n#define INLINE __device__ inline\nint x;", false),
        ] {
            let code = crate::source::tokens::of(text.as_bytes());
            assert_eq!(super::defines_variable(&code), expected, "{text}");
        }
    }
}
