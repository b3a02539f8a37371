//! Finds NCCL's calls in a log, in constant memory.
//!
//! A call is `INFO`, perhaps a rank, and then `Name: opCount 5 sendbuff 0x1 recvbuff 0x2 count 12 datatype 2
//! op 0 root`. All of that must be there, since a cut `AllReduce` reads as `Reduce` and a cut `10` as `1`.
//! At the level TRACE, it is `CALL ncclName(send,receive,count,type,op,root,communicator,stream)`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memmem;
use nccl_build::{Collective, DataType, Kernels, Op};

const CHUNK: usize = 1 << 20;
/// How far a call's text may reach before and after its mark.
const REACH: usize = 256;
const CALL: &[u8] = b"opCount";
const TRACED_CALL: &[u8] = b"CALL nccl";
/// Our guard refuses a call before NCCL logs it, and names the term that it needs.
const REFUSAL: &[u8] = b"for this call. Add ";
const FOLDED: &[u8] = b"x across cluster]";
const NO_BREAK_SPACE: &str = "\u{a0}";
const MOST_UNKNOWN: usize = 20;

type Call = (Collective, Option<(Op, DataType)>);

#[derive(Default)]
pub struct Calls {
    /// By the two forms of a line. One log may have both for the same call.
    counted: BTreeMap<Call, [u64; 2]>,
    /// How many calls were read, with those that need no kernel.
    pub seen: u64,
    /// How many lines name a call and cannot be read, and the first.
    pub unreadable: (u64, Option<String>),
    /// Calls and types that are newer than the selection language.
    pub unknown: BTreeSet<String>,
    /// Ray has put one call's line in the place of others, which differed in their numbers.
    pub is_folded: bool,
}

/// Without colours, and without the no-break spaces of a log that was copied from a web page.
fn plain(text: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(text).replace(NO_BREAK_SPACE, " ").into_bytes();
    let mut parts = text.split(|&byte| byte == 0x1b);
    let first = parts.next().unwrap_or_default();
    let after_code =
        |part: &'_ [u8]| part.iter().position(u8::is_ascii_alphabetic).map_or(part.len(), |end| end + 1);
    parts.fold(first.to_vec(), |text, part| [&text, &part[after_code(part)..]].concat())
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The call's name, if all that stands between it and `INFO` is a rank.
fn name_before(text: &[u8]) -> Option<&str> {
    let line = &text[memchr::memrchr2(b'\n', b'\r', text).map_or(0, |end| end + 1)..];
    let mut words = words(&line[memmem::rfind(line, b"INFO")?..]).rev();
    let name = words.next()?.strip_suffix(b":")?;
    let name = name.rsplit(|&byte| byte == b']').next()?;
    let is_rank = |word: &[u8]| {
        let letters: Vec<_> = word.iter().copied().filter(u8::is_ascii_alphabetic).collect();
        [&b""[..], b"rank", b"INFO", b"r"].iter().any(|known| letters.eq_ignore_ascii_case(known))
    };
    let is_whole = name.first()?.is_ascii_uppercase()
        && name.iter().all(u8::is_ascii_alphanumeric)
        && !name.starts_with(b"INFO");
    str::from_utf8(name).ok().filter(|_| is_whole && words.all(is_rank))
}

/// The count, type and op.
fn numbers_after(text: &[u8]) -> Option<[u64; 3]> {
    let mut words = words(&text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())]);
    let mut value = |name: &str| (words.next()? == name.as_bytes()).then(|| words.next())?;
    let _ = [value("opCount")?, value("sendbuff")?, value("recvbuff")?];
    let mut number =
        |name| str::from_utf8(value(name)?).ok()?.parse::<i64>().ok().map(|number| number as u64);
    let numbers = [number("count")?, number("datatype")?, number("op")?];
    (words.next()? == b"root").then_some(numbers)
}

impl Calls {
    fn note_unknown(&mut self, what: String) {
        if self.unknown.len() < MOST_UNKNOWN {
            self.unknown.insert(what);
        }
    }

    fn add_call(&mut self, before: &[u8], after: &[u8]) {
        match name_before(before).zip(numbers_after(after)) {
            Some((name, numbers)) => _ = self.add(name, numbers, 0),
            // Other lines have an `opCount` too, but not after a name.
            None if before.trim_ascii_end().ends_with(b":") && after.get(CALL.len()) != Some(&b'=') => {
                self.note_unreadable(before, after)
            }
            None => {}
        }
    }

    fn note_unreadable(&mut self, before: &[u8], after: &[u8]) {
        let (start, end) =
            (before.rsplit(|&byte| byte == b'\n').next(), after.split(|&byte| byte == b'\n').next());
        self.unreadable.0 += 1;
        self.unreadable.1.get_or_insert_with(|| {
            String::from_utf8_lossy(&[start, end].map(Option::unwrap_or_default).concat())
                .replace(char::is_control, " ")
        });
    }

    /// NCCL's other functions are logged so too, with other arguments.
    fn add_traced_call(&mut self, before: &[u8], after: &[u8]) {
        let text = String::from_utf8_lossy(&after[TRACED_CALL.len()..]);
        let Some((name, rest)) = text.lines().next().and_then(|line| line.split_once('(')) else { return };
        let arguments: Vec<_> = rest.split_once(')').unwrap_or_default().0.split(',').collect();
        let number =
            |place: usize| arguments.get(place)?.trim().parse::<i64>().ok().map(|number| number as u64);
        match (arguments.len(), [2, 3, 4].map(number)) {
            (8, [Some(count), Some(data_type), Some(op)]) => _ = self.add(name, [count, data_type, op], 1),
            _ if name.parse::<Collective>().is_ok() => self.note_unreadable(before, after),
            _ => {}
        }
    }

    fn add(&mut self, name: &str, [count, data_type, op]: [u64; 3], form: usize) -> Option<()> {
        self.seen += 1;
        let collective = match name {
            "AllReduce" => Collective::AllReduce,
            "Reduce" => Collective::Reduce,
            "ReduceScatter" => Collective::ReduceScatter,
            "AllGather" => Collective::AllGather,
            "Broadcast" => Collective::Broadcast,
            "Send" | "Recv" => Collective::SendRecv,
            "AlltoAll" => Collective::AllToAll,
            "Gather" => Collective::Gather,
            "Scatter" => Collective::Scatter,
            // Copy engines and the network do these.
            "PutSignal" | "Signal" | "WaitSignal" => return None,
            _ => {
                self.note_unknown(format!("the call {name}"));
                return None;
            }
        };
        // Both lists are in the order of nccl.h, where an op past the built-in ones is user-made.
        let op = Op::ALL.get(op as usize).copied().unwrap_or(Op::PreMulSum);
        let reduction = DataType::ALL.get(data_type as usize).map(|&data_type| (op, data_type));
        if collective.reduces() && reduction.is_none() {
            self.note_unknown(format!("{name} of type {data_type}"));
        } else if count > 0 || collective == Collective::SendRecv {
            self.counted.entry((collective, reduction.filter(|_| collective.reduces()))).or_default()
                [form] += 1;
        }
        Some(())
    }

    fn add_refusal(&mut self, after: &[u8]) -> Option<()> {
        let term = &after[..memmem::find(after, b" to NCCL_SRC_KERNELS")?];
        let call = match str::from_utf8(term).ok()?.split(':').collect::<Vec<_>>()[..] {
            [collective] => (collective.parse().ok().filter(|call: &Collective| !call.reduces())?, None),
            [collective, op, data_type] => {
                (collective.parse().ok()?, Some((op.parse().ok()?, data_type.parse().ok()?)))
            }
            _ => return None,
        };
        self.seen += 1;
        self.counted.entry(call).or_default()[0] += 1;
        Some(())
    }

    /// Counts the calls whose marks start in `marks`.
    fn scan(&mut self, text: &[u8], marks: std::ops::Range<usize>) {
        let around = |at: usize| (&text[at.saturating_sub(REACH)..at], &text[at..text.len().min(at + REACH)]);
        let is_decorated =
            memchr::memchr(0x1b, text).or(memmem::find(text, NO_BREAK_SPACE.as_bytes())).is_some();
        for (before, after) in memmem::find_iter(text, CALL).filter(|at| marks.contains(at)).map(around) {
            match is_decorated {
                true => self.add_call(&plain(before), &plain(after)),
                false => self.add_call(before, after),
            };
        }
        for (before, after) in
            memmem::find_iter(text, TRACED_CALL).filter(|at| marks.contains(at)).map(around)
        {
            self.add_traced_call(before, after);
        }
        for (before, _) in memmem::find_iter(text, FOLDED).filter(|at| marks.contains(at)).map(around) {
            let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            let signs = [&b" datatype "[..], TRACED_CALL, REFUSAL];
            self.is_folded |= signs.iter().any(|sign| memmem::find(line, sign).is_some());
        }
        for (_, after) in memmem::find_iter(text, REFUSAL).filter(|at| marks.contains(at)).map(around) {
            self.add_refusal(&after[REFUSAL.len()..]);
        }
    }

    pub fn read(&mut self, log: impl Read) -> io::Result<()> {
        let mut log = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(log);
        let (mut text, mut scanned) = (Vec::with_capacity(CHUNK + 2 * REACH), 0);
        while (&mut log).take(CHUNK as u64).read_to_end(&mut text)? == CHUNK {
            self.scan(&text, scanned..text.len() - REACH);
            text.drain(..text.len() - 2 * REACH);
            scanned = REACH;
        }
        self.scan(&text, scanned..text.len());
        Ok(())
    }

    /// How often each term was called.
    pub fn counts(&self) -> Vec<(String, u64)> {
        let term = |(collective, reduction): &Call| match reduction {
            Some((op, data_type)) => format!("{collective}:{op}:{data_type}"),
            None => collective.to_string(),
        };
        self.counted.iter().map(|(call, [logged, traced])| (term(call), *logged.max(traced))).collect()
    }

    pub fn kernels(&self) -> Kernels {
        self.counted.keys().fold(Kernels::none(), |kernels, (collective, reduction)| match reduction {
            Some((op, data_type)) => kernels.with(*collective, &[*op], &[*data_type]),
            None => kernels.with(*collective, &[], &[]),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [(&str, &str); 7] = [
        ("AllReduce", "all_reduce"),
        ("Reduce", "reduce"),
        ("ReduceScatter", "reduce_scatter"),
        ("AllGather", "all_gather"),
        ("Gather", "gather"),
        ("Scatter", "scatter"),
        ("Recv", "send_recv"),
    ];

    /// A line as some launcher prints it, and its term.
    fn random_call(rng: &mut fastrand::Rng) -> (String, String) {
        let ((name, term), data_type, op) =
            (NAMES[rng.usize(..7)], rng.usize(..12), rng.usize(..5) + rng.usize(..2) * 1000);
        let prefix = [
            "",
            "[rank3]: ",
            "12: ",
            "[1,0]<stdout>:",
            "\x1b[36m(Worker pid=7)\x1b[0m ",
            "[2026-01-02 03:04:05] ",
        ][rng.usize(..6)];
        let info =
            ["INFO ", "INFO 3 ", "INFO [Rank 3] ", "\x1b[1;32mINFO\x1b[0m ", "INFO [3]"][rng.usize(..5)];
        let line = format!(
            "{prefix}node1:41:41 [0] NCCL {info}{name}: opCount 5a sendbuff 0x7f00 recvbuff (nil) count 12 \
             datatype {data_type} op {op} root 0 comm 0x3f [nranks=2] stream 0x46"
        );
        let reduction = format!(":{}:{}", Op::ALL[op.min(5)], DataType::ALL[data_type]);
        (line, format!("{term}{}", if term.contains("reduce") { &reduction } else { "" }))
    }

    fn counts(log: &[u8]) -> BTreeMap<String, u64> {
        let mut calls = Calls::default();
        calls.read(log).unwrap();
        calls.counts().into_iter().collect()
    }

    #[test]
    fn every_whole_call_is_counted_once_however_the_log_is_laid_out() {
        let mut rng = fastrand::Rng::with_seed(13);
        let (mut log, mut expected) = (String::new(), BTreeMap::new());
        while log.len() < 3 * CHUNK {
            let (line, term) = random_call(&mut rng);
            log += &(line + ["\n", "\r\n", "\r", "", "\nloss 0.3\n"][rng.usize(..5)]);
            *expected.entry(term).or_default() += 1;
        }
        assert_eq!(counts(log.as_bytes()), expected);
        assert_eq!(
            counts(log[..CHUNK].replace(" op ", "\u{a0}op ").as_bytes()),
            counts(&log.as_bytes()[..CHUNK])
        );
        let utf16: Vec<_> = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(counts(&utf16), expected);
    }

    #[test]
    fn a_line_that_was_cut_never_becomes_another_term() {
        let mut rng = fastrand::Rng::with_seed(14);
        for _ in 0..60 {
            let ((line, term), (other, other_term)) = (random_call(&mut rng), random_call(&mut rng));
            for (head, tail) in (0..line.len()).map(|place| line.split_at(place)) {
                let found = counts(format!("{tail}\n{head}{other}\n{tail}\n{head}").as_bytes());
                assert!(found.contains_key(&other_term), "{head}{other}");
                assert!(
                    found.keys().all(|found| [&term, &other_term].contains(&found)),
                    "{head}|{tail}: {found:?}"
                );
            }
        }
    }

    #[test]
    fn a_refused_call_counts_and_an_empty_one_does_not() {
        let log = "NCCL WARN This NCCL was built without the kernel for this call. Add reduce:max:i64 to NCCL_SRC_KERNELS\n\
                   NCCL INFO AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count 0 datatype 7 op 0 root 0";
        assert_eq!(counts(log.as_bytes()), [("reduce:max:i64".to_owned(), 1)].into());
    }
}
