//! What one C++ file declares and mentions, read from its tokens as if every `#if` were true.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::tokens::{self, Token};

/// Tells two declarations or macros of one name apart. `None` for what belongs to its file alone.
pub(crate) type Shape = Option<u64>;

pub(crate) struct Include<'a> {
    pub name: &'a str,
    pub is_conditional: bool,
}

pub(crate) struct Macro<'a> {
    pub name: &'a str,
    /// `None` for an `#undef`.
    pub shape: Shape,
    /// An `#include` follows it.
    pub is_early: bool,
    /// How many `#if`, `#else`, `#endif` and `#include` lines, and the like, come before it.
    pub stretch: usize,
}

/// Something that a file declares outside any function or class.
pub(crate) struct Declared<'a> {
    pub name: &'a str,
    pub shape: Shape,
    /// The innermost one around it, if code must name that to get at it.
    pub namespace: Option<&'a str>,
    /// It is a function that returns a number or nothing.
    pub is_plain: bool,
}

#[derive(Default)]
pub(crate) struct Outline<'a> {
    pub includes: Vec<Include<'a>>,
    pub macros: Vec<Macro<'a>>,
    /// The names in its `#if` lines.
    pub tested: Vec<&'a str>,
    /// Every name in it.
    pub words: Vec<&'a str>,
    /// The functions that it calls by their bare names, and what it declares `extern`.
    pub reached: Vec<&'a str>,
    /// Those of its macros' bodies, which mean what they mean where a macro is used.
    pub reached_by_macros: Vec<&'a str>,
    pub declared: Vec<Declared<'a>>,
    /// Each call of an `a::b`. For any other use of the namespace `a`, `b` is empty.
    pub qualified: Vec<(&'a str, &'a str)>,
    /// The variables of which each unit that includes it has its own, or the functions that hold them.
    /// With each, whether this file uses it too.
    pub state: Vec<(&'a str, bool)>,
    /// It changes the meaning of the code after it in a way that no name shows.
    pub leaks: bool,
    pub has_device_variable: bool,
}

const TYPE_WORDS: [&str; 9] = ["bool", "int", "char", "long", "short", "float", "double", "unsigned", "void"];
const TAGS: [&str; 4] = ["struct", "class", "union", "enum"];
/// Brackets after these hold no parameters.
const NOT_FUNCTIONS: [&str; 6] =
    ["__attribute__", "alignas", "decltype", "__align__", "__launch_bounds__", "typeof"];

fn shape_of<'a>(words: impl IntoIterator<Item = &'a str>) -> Shape {
    let mut hasher = DefaultHasher::new();
    words.into_iter().for_each(|word| word.hash(&mut hasher));
    Some(hasher.finish())
}

fn has(tokens: &[Token<'_>], words: &[&str]) -> bool {
    tokens.iter().any(|token| words.contains(&token.text))
}

/// The types of a function's parameters, without their names and defaults.
fn signature(parameters: &[Token<'_>]) -> Shape {
    let types = parameters.split(|token| token.text == ",").flat_map(|parameter| {
        let words = parameter.iter().take_while(|token| !["=", "["].contains(&token.text));
        let mut words: Vec<_> =
            words.filter(|token| !TAGS.contains(&token.text) && token.text != "const").collect();
        if let [.., before, last] = words[..]
            && last.is_name()
            && before.text != ":"
            && !TYPE_WORDS.contains(&last.text)
        {
            words.pop();
        }
        words.into_iter().map(|token| token.text).filter(|word| *word != "void").chain([","])
    });
    shape_of(types)
}

/// Whether a statement that starts with `static` declares something that can change.
fn is_variable(statement: &[Token<'_>]) -> bool {
    let head =
        statement.iter().map(|token| token.text).take_while(|word| !["=", ";", "{", "("].contains(word));
    // In `const char* text`, only the characters are constant.
    !head.fold(false, |is_constant, word| match word {
        "*" => is_constant && has(&statement[..statement.len().min(4)], &["constexpr"]),
        _ => is_constant || ["const", "constexpr"].contains(&word),
    })
}

/// Such an `#ifndef` keeps out all of the file or none of it.
fn has_include_guard(all: &[Token<'_>]) -> bool {
    let (start, mut depth) = (all.iter().take(6).map(|token| token.text).collect::<Vec<_>>(), 0);
    let ends_the_branch = |line: &&[Token<'_>]| {
        let verb = line.get(1).filter(|_| line[0].text == "#").map_or("", |token| token.text);
        depth += i32::from(verb.starts_with("if")) - i32::from(verb == "endif");
        depth == 0 || depth == 1 && verb.starts_with("el")
    };
    matches!(start[..], ["#", "ifndef", one, "#", "define", other] if one == other)
        && tokens::lines(all).filter(ends_the_branch).count() == 1
}

impl<'a> Outline<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        let (all, mut outline, mut code) = (tokens::of(bytes), Self::default(), Vec::new());
        let (mut depth, mut stretch) = (-i32::from(has_include_guard(&all)), 0);
        for line in tokens::lines(&all) {
            match line {
                [Token { text: "#", .. }, verb, rest @ ..] => {
                    depth += i32::from(verb.text.starts_with("if")) - i32::from(verb.text == "endif");
                    stretch += usize::from(!["define", "undef"].contains(&verb.text));
                    outline.read_directive(bytes, verb.text, rest, depth > 0, stretch);
                }
                _ => code.extend(line),
            }
        }
        outline.reached_by_macros = std::mem::take(&mut outline.reached);
        outline.read_uses(&code);
        outline.read_scope(&code, false);
        for (name, is_used) in &mut outline.state {
            *is_used = outline.words.iter().filter(|word| *word == name).count() > 1;
        }
        for list in
            [&mut outline.words, &mut outline.reached, &mut outline.reached_by_macros, &mut outline.tested]
        {
            list.sort_unstable();
            list.dedup();
        }
        outline
    }

    fn read_directive(
        &mut self,
        bytes: &'a [u8],
        verb: &str,
        rest: &[Token<'a>],
        is_conditional: bool,
        stretch: usize,
    ) {
        let (Some(first), Some(last)) = (rest.first(), rest.last()) else { return };
        match verb {
            "include" => {
                let name = str::from_utf8(&bytes[first.start..last.end]).unwrap_or_default();
                // What a macro names cannot be followed.
                self.leaks |= first.is_name();
                self.includes.push(Include { name: name.trim_matches(['"', '<', '>']), is_conditional });
                self.macros.iter_mut().for_each(|earlier| earlier.is_early = true);
            }
            "define" | "undef" => {
                let shape = shape_of(rest.iter().map(|token| token.text)).filter(|_| verb == "define");
                self.macros.push(Macro { name: first.text, shape, is_early: false, stretch });
                // It may stand for a namespace.
                self.qualified.extend(rest.iter().map(|token| (token.text, "")));
                self.read_uses(rest);
            }
            "if" | "ifdef" | "ifndef" | "elif" => {
                self.tested.extend(rest.iter().filter(|token| token.is_name()).map(|token| token.text));
                self.read_uses(rest);
            }
            "pragma" => {
                let lasts =
                    has(rest, &["pack", "optimize", "target", "visibility", "weak", "redefine_extname"]);
                self.leaks |= lasts && !has(rest, &["push", "pop"]);
            }
            _ => {}
        }
    }

    fn read_uses(&mut self, code: &[Token<'a>]) {
        for (at, token) in code.iter().enumerate().filter(|(_, token)| token.is_name()) {
            self.words.push(token.text);
            let (before, rest) = (at.checked_sub(1).map(|at| code[at]), &code[at + 1..]);
            let before_is = |words: &[&str]| before.is_some_and(|token| words.contains(&token.text));
            let statement =
                || rest.iter().take_while(|token| !["(", ")", "{", "}", ";", "="].contains(&token.text));
            match (token.text, rest.first().map_or("", |next| next.text)) {
                ("extern", _) => self.reached.extend(statement().last().map(|token| token.text)),
                ("namespace", _)
                    if before_is(&["using"]) || rest.get(1).is_some_and(|next| next.text == "=") =>
                {
                    let last = rest.iter().take_while(|token| token.text != ";").last();
                    self.qualified.extend(last.map(|token| (token.text, "")));
                }
                (name, ":") => {
                    let is_call = rest.get(3).is_some_and(|next| next.text == "(");
                    self.qualified.push((name, if is_call { rest[2].text } else { "" }));
                }
                ("__managed__", _) => self.has_device_variable = true,
                (name, "(") => {
                    // A `>` with no space before it ends `->` or a template's arguments.
                    let is_member = before_is(&[".", ">"])
                        && !(at > 1 && code[at - 2].text != "-" && code[at - 1].start > code[at - 2].end);
                    let is_standard = at > 2 && code[at - 3].text == "std" && before_is(&[":"]);
                    let is_declared =
                        before.is_some_and(|token| token.is_name()) && !before_is(&["return", "else"]);
                    self.reached.extend((!is_member && !is_standard && !is_declared).then_some(name));
                }
                _ => {}
            }
        }
    }

    fn read_scope(&mut self, mut code: &[Token<'a>], is_private: bool) {
        while !code.is_empty() {
            // The statement's own tokens, with the place of each. A pair of brackets stands as its first.
            let (mut head, mut at) = (Vec::<(usize, Token<'a>)>::new(), 0);
            while let Some(&token) = code.get(at) {
                head.push((at, token));
                let opens = ["(", "[", "{"].contains(&token.text);
                at = if opens { tokens::closing(code, at).unwrap_or(code.len() - 1) } else { at } + 1;
                let words: Vec<_> = head.iter().map(|(_, token)| token.text).collect();
                let ends = match words[..] {
                    [.., ";"]
                    | ["namespace", .., "{"]
                    | ["inline", "namespace", .., "{"]
                    | ["extern", _, "{"] => true,
                    // A macro that stands for declarations.
                    [name, "("] => {
                        !NOT_FUNCTIONS.contains(&name) && code.get(at).is_none_or(|next| next.starts_line)
                    }
                    [.., "{"] => Self::parameters(&head).is_some(),
                    _ => false,
                };
                if ends {
                    break;
                }
            }
            self.read_statement(&code[..at], &head, is_private);
            code = &code[at..];
        }
    }

    /// The place in `head` of the bracket that opens a function's parameters.
    fn parameters(head: &[(usize, Token<'_>)]) -> Option<usize> {
        let mut angles = 0;
        for (index, pair) in head.windows(2).enumerate() {
            match (pair[0].1.text, pair[1].1.text) {
                ("operator", _) => return Some(index + 1),
                (_, "<") => angles += 1,
                (_, ">") => angles -= 1,
                (_, "=" | "{") if angles <= 0 => break,
                (name, "(") if angles <= 0 && !NOT_FUNCTIONS.contains(&name) => return Some(index + 1),
                _ => {}
            }
        }
        None
    }

    fn declare(&mut self, name: &'a str, shape: Shape) {
        self.declared.push(Declared { name, shape, namespace: None, is_plain: false });
    }

    fn read_statement(&mut self, code: &[Token<'a>], head: &[(usize, Token<'a>)], is_private: bool) {
        let own: Vec<_> = head.iter().map(|(_, token)| *token).collect();
        let words: Vec<_> = own.iter().map(|token| token.text).collect();
        let inside = |index: usize| {
            let open = head[index].0;
            code.get(open + 1..tokens::closing(code, open).unwrap_or(code.len())).unwrap_or_default()
        };
        let is_static = is_private || has(&own, &["static"]);
        let whole = || shape_of(code.iter().map(|token| token.text));
        match words[..] {
            ["namespace", .., "{"] | ["inline", "namespace", .., "{"] | ["extern", _, "{"] => {
                let first = self.declared.len();
                self.read_scope(inside(own.len() - 1), is_private || own.len() == 2);
                // Code can get at `std`, and at what a macro names, without saying that word.
                if let ["namespace", .., name, "{"] = words[..]
                    && name.starts_with(char::is_lowercase)
                    && !words.contains(&"std")
                {
                    self.declared[first..].iter_mut().for_each(|each| _ = each.namespace.get_or_insert(name));
                }
                return;
            }
            ["using", "namespace", ..] => return self.leaks = true,
            ["static_assert", ..] | ["struct" | "class" | "union", _, ";"] => return,
            [name, "(", ..] if !NOT_FUNCTIONS.contains(&name) => return,
            _ => {}
        }
        if let Some(index) = Self::parameters(head) {
            let is_pointer = inside(index).first().is_some_and(|token| token.text == "*")
                || TYPE_WORDS.contains(&words[index - 1]);
            let name = if is_pointer {
                inside(index).iter().skip_while(|token| token.text != "*").find(|token| token.is_name())
            } else {
                own.get(index - 1)
            };
            let Some(name) = name.filter(|token| token.is_name()).map(|token| token.text) else { return };
            // A name with `::` before it was declared elsewhere.
            if index > 1 && [":", "~"].contains(&words[index - 2]) {
                return;
            }
            let is_own = is_static || has(&own, &["inline", "template", "constexpr"]);
            let shape = if is_pointer { shape_of([]) } else { signature(inside(index)) };
            let shape = if words[0] == "typedef" { whole() } else { shape.filter(|_| !is_own) };
            let is_plain = index > 1 && TYPE_WORDS.contains(&words[index - 2]);
            self.declared.push(Declared { name, shape, namespace: None, is_plain });
            let body = &code[head[index].0..];
            let holds_state = (0..body.len()).any(|at| body[at].text == "static" && is_variable(&body[at..]));
            return self.state.extend((is_static && (holds_state || is_pointer)).then_some((name, false)));
        }
        let (mut is_value, mut angles) = (false, 0);
        for (index, pair) in own.windows(2).enumerate() {
            let (name, next) = (pair[0].text, pair[1].text);
            is_value = name == "=" || is_value && name != ",";
            angles += i32::from(name == "<") - i32::from(name == ">");
            if next == "{" && has(&own, &["enum"]) && !has(&own, &["class"]) {
                let first_words = inside(index + 1).split(|token| token.text == ",").filter_map(<[_]>::first);
                first_words.for_each(|token| self.declare(token.text, None));
            }
            if !pair[0].is_name() || is_value || angles > 0 || TAGS.contains(&name) {
                continue;
            } else if index > 0 && TAGS.contains(&words[index - 1]) && ["{", ":", "<"].contains(&next) {
                self.declare(name, None);
            } else if ["typedef", "using"].contains(&words[0]) && ["=", ";", ",", "["].contains(&next) {
                self.declare(name, whole());
            } else if ["=", ";", ",", "[", "{"].contains(&next) {
                let is_shared = !is_static && (words[0] == "extern" || !has(&own, &["const", "constexpr"]));
                self.declare(name, shape_of([]).filter(|_| is_shared));
                self.has_device_variable |=
                    has(&own, &["__device__", "__constant__"]) && !has(&own, &["extern", "constexpr"]);
                self.state.extend((is_static && is_variable(code)).then_some((name, false)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_told_apart_by_what_they_are() {
        let outline = Outline::of(
            b"int f(struct S* s, int n = 1); int f(S*, int) { return g(1) + s->m(2); } int f(long);\n\
              PARAM(A, 1)\nnamespace { int hidden; } static const int limit = 3; enum { One, Two = 2 };\n\
              static int next() { static int n; return ++n; } struct S { int member; }; extern int shared[];",
        );
        let names: Vec<_> = outline.declared.iter().map(|each| each.name).collect();
        assert_eq!(names, ["f", "f", "f", "hidden", "limit", "One", "Two", "next", "S", "shared"]);
        let shapes: Vec<_> = outline.declared.iter().map(|each| each.shape).collect();
        assert!(shapes[0] == shapes[1] && shapes[1] != shapes[2] && shapes[3..9] == [None; 6]);
        assert_eq!(outline.state, [("hidden", false), ("next", false)]);
        assert!(outline.reached.contains(&"g") && !outline.reached.contains(&"m"));
    }

    #[test]
    fn only_a_guard_around_the_whole_file_is_no_condition() {
        for (rest, is_conditional) in [
            ("#include <a>\n#endif", false),
            ("#if B\n#else\n#endif\n#include <a>\n#endif", false),
            ("#if B\n#include <a>\n#endif\n#endif", true),
            ("#include <a>\n#endif\nint after;", true),
            ("#include <a>\n#else\n#endif", true),
        ] {
            let text = format!("#ifndef A\n#define A\n{rest}");
            assert_eq!(Outline::of(text.as_bytes()).includes[0].is_conditional, is_conditional, "{rest}");
        }
    }

    #[test]
    fn what_reaches_beyond_its_file_is_noticed() {
        for (text, leaks, has_device_variable) in [
            ("using namespace std;", true, false),
            ("#pragma pack(1)", true, false),
            ("#pragma pack(push, 1)\nvoid f() { using namespace std; }", false, false),
            ("static __device__ int count = 1;", false, true),
            ("extern __device__ int count; __device__ bool operator==(A, A);", false, false),
        ] {
            let outline = Outline::of(text.as_bytes());
            assert_eq!((outline.leaks, outline.has_device_variable), (leaks, has_device_variable), "{text}");
        }
    }
}
