use super::*;

impl Kernels {
    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        let presets = [Self::none, Self::none, Self::none, Self::smoke, Self::llm, Self::default];
        let mut kernels = rng.choice(presets).unwrap()();
        for _ in 0..rng.usize(1..5) {
            let (op_count, type_count) = (rng.usize(..3), rng.usize(..4));
            let ops = rng.choose_multiple(Op::ALL.iter().copied(), op_count);
            let types = rng.choose_multiple(DataType::ALL.iter().copied(), type_count);
            kernels = kernels.with(*rng.choice(Collective::ALL).unwrap(), &ops, &types);
        }
        Family::ALL.iter().fold(kernels, |kernels, &family| kernels.family(family, rng.bool()))
    }

    pub(crate) fn names(&self, collective: Collective, op: Op, data_type: DataType) -> bool {
        self.calls.contains(&call(collective, op, data_type))
    }
}

fn parse(text: &str) -> Kernels {
    text.parse().unwrap()
}

#[test]
fn usual_spellings_print_in_one_form() {
    for (text, expected) in [
        ("LLM", "llm"),
        ("default +collnet", "all"),
        ("-CollNet all", "default"),
        ("smoke llm", "llm"),
        ("llm,all_to_all", "llm all_to_all"),
        ("'smoke; Broadcast'", "smoke broadcast"),
        ("smoke +symmetric", "all_reduce:sum:f32 -nvls"),
        ("AllReduce:SUM:float32", "all_reduce:sum:f32"),
        ("ncclAllReduce:ncclMax:ncclInt64", "all_reduce:max:i64"),
        ("allreduce:max, sum:half, torch.bfloat16", "all_reduce:sum,max:f16,bf16"),
        ("reduce:avg send", "reduce:avg send_recv"),
        ("reduce:*:i8", "reduce:sum,prod,max,min,avg,premul_sum:i8"),
        ("all-gather:f32", "all_gather"),
        ("llm all_reduce:sum:f32", "llm"),
        ("-nvls llm all_reduce:max:i64", "llm all_reduce:max:i64 -nvls"),
    ] {
        assert_eq!(parse(text).to_string(), expected, "{text}");
    }
}

#[test]
fn mistakes_are_named_with_the_nearest_word() {
    for (text, expected) in [
        ("all_redcue", "did you mean `all_reduce`"),
        ("lllm", "did you mean `llm`"),
        ("all_reduce:summ", "did you mean `sum`"),
        ("all_reduce:sum:bfloat", "did you mean `bf16`"),
        ("llm -nvsl", "did you mean `nvls`"),
        ("llm nvls", "write +nvls or -nvls"),
        ("all_reduce:f32", "all_reduce:sum:f32"),
        ("broadcast:sum", "takes none"),
        ("llm:sum", "takes no ops"),
        ("reduce:sum:f32:ring", "too many parts"),
        ("-nvls", "selects nothing"),
        (" ; ", "selects nothing"),
    ] {
        let error = text.parse::<Kernels>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn what_is_lacking_counts_shared_code() {
    assert!(parse("llm all_reduce:max:i64").lacks(&parse("gather all_reduce:min:u64")).is_empty());
    assert_eq!(parse("smoke").lacks(&parse("smoke reduce:avg:i8 +nvls")), ["reduce:avg:i8", "+nvls"]);
}

#[test]
fn printing_then_parsing_gives_the_same_and_no_text_panics() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let kernels = Kernels::random(&mut rng);
        let mut text: Vec<char> = kernels.to_string().chars().collect();
        assert_eq!(parse(&String::from_iter(&text)), kernels);
        let place = rng.usize(..text.len());
        text[place] = rng.choice(":,; +-*\u{e9}".chars().collect::<Vec<_>>()).unwrap();
        if let Ok(damaged) = String::from_iter(text).parse::<Kernels>() {
            assert_eq!(parse(&damaged.to_string()), damaged);
        }
    }
}
