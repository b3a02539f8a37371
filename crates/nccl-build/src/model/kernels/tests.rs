use super::{selection::call, *};

impl Kernels {
    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        let presets =
            [Self::none, Self::none, Self::none, Self::smoke, Self::llm, Self::pytorch, Self::default];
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
        ("llm PyTorch", "pytorch"),
        ("-nvls declared", "declared -nvls"),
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
        ("AllReduce Sum f32 RING LL", "write `all_reduce:sum:f32`"),
        ("AllReduce MinMax * * *|SendRecv", "write `all_reduce:max,min send_recv`"),
        ("declard", "did you mean `declared`"),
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

#[test]
fn pytorch_serves_the_known_workloads_and_llm_stays_as_it_was() {
    let workloads =
        "llm all_reduce:sum:i32,i64 all_reduce:max:f32 all_reduce:min:i32 reduce:sum:f16,bf16,f32";
    assert_eq!(Kernels::pytorch().lacks(&parse(workloads)), [""; 0]);
    let spelled_out =
        "all_reduce:sum,avg:f16,f32,bf16 reduce_scatter:sum,avg:f16,f32,bf16 all_gather broadcast send_recv";
    assert_eq!(Kernels::llm(), parse(spelled_out));
}

#[test]
fn a_need_is_each_named_reduction_for_each_named_type() {
    let need = |features: &str| Kernels::from_features(features.split(' ')).to_string();
    assert_eq!(
        need("all-reduce-sum reduce-max bf16 i64 static"),
        "all_reduce:sum:i64,bf16 reduce:max:i64,bf16"
    );
    assert_eq!(need("REDUCE_SCATTER_PREMUL_SUM all-gather"), "reduce_scatter:premul_sum all_gather");
    assert_eq!(need("llm send-recv f64"), "llm");
    assert!(Kernels::from_features(["default", "shared", "f32"]).is_empty());
}
