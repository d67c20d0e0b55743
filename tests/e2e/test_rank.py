"""POST /rank. Its oracle is /score, on records that Python has merged."""

import json
import random

import pytest
from cases import marked_cases, slow_cases
from emulation import ON_CUDA
from program import NAMES, clicks, train, write
from publishing import links, publish_in_turns
from rank_requests import (
    CROSSES,
    FEATURE_CROSSES,
    FEATURES,
    FIELDS,
    NUMBERS,
    json_lines,
    merged_records,
    random_request,
    train_ranker,
)
from texts import train_text
from web import fetch, metrics_of, serving


def post(server, request, status=200, **options):
    body = request if isinstance(request, str | bytes) else json.dumps(request)
    reply = fetch(server.url, "/rank", body, **options)
    assert reply.status == status, reply.text
    return reply


def rank(server, request):
    return json.loads(post(server, request).text)["results"]


def order(server, request):
    return [result["index"] for result in rank(server, request)]


def scored(server, records):
    reply = fetch(server.url, "/score", json_lines(records))
    assert reply.status == 200, reply.text
    return [[float(cell) for cell in line.split("\t")] for line in reply.text.splitlines()]


def assert_ranks_as_it_scores(server, request, tolerance=1e-6):
    records = merged_records(request)
    expected, results = scored(server, records), rank(server, request)
    assert sorted(result["index"] for result in results) == list(range(len(records)))
    assert results == sorted(results, key=lambda result: (-result["score"], result["index"]))
    for result in results:
        scores = result.get("scores", [result["score"]])
        assert scores == pytest.approx(expected[result["index"]], rel=0, abs=tolerance)
        assert result["score"] == scores[0]
        assert result.get("id") == records[result["index"]].get("key")
    return results


ALL = FIELDS + NUMBERS
LABELS = ALL + "buy = label\n"
CASES = {
    name: (ALL + FEATURES, [f"model.type={name}", *CROSSES, *FEATURE_CROSSES])
    for name in ("linear", "fm", "wide_deep", "deepfm", "dcn2", "dlrm", "din")
} | {
    "mmoe": (LABELS + FEATURES, ["model.type=mmoe", "model.experts=16", *CROSSES]),
    "paddle_ctr": (FIELDS, ["model.type=paddle_ctr", "model.cross=user*item"]),
    "int8": (ALL + FEATURES, ["model.type=deepfm", "publish.precision=int8", *CROSSES]),
    "plain": (ALL, ["model.type=wide_deep", "model.bucket_numbers=false"]),
    "labels": (LABELS, ["model.type=wide_deep", *CROSSES]),
    "low_rank": (ALL, ["model.type=dcn2", "model.cross_rank=16", "model.quantiles=8"]),
    "tables": (
        ALL,
        [
            "model.type=wide_deep",
            "model.wide_only=device",
            "model.deep_only=user,age",
            "model.field_dim=item,tags: 6",
            "model.mean_pooled=tags,seen",
        ],
    ),
    "target": (ALL.replace("click = label", "watch_ms = target") + FEATURES, ["model.type=din"]),
    "label_and_target": (ALL + "watch_ms = target\n", ["model.type=wide_deep", *CROSSES]),
}


@pytest.mark.parametrize("case", marked_cases(list(CASES), no_asan=["fm", "plain", "low_rank"]))
def test_rank_equals_score_on_the_merged_records(case):
    fields, settings = CASES[case]
    train_ranker(*settings, fields=fields)
    chance = random.Random(case)
    tolerance = 0 if case in ("fm", "deepfm", "target", "label_and_target") else 1e-6
    with serving() as server:
        for count in [1, 1100, *[3, 40] * 12]:
            results = assert_ranks_as_it_scores(server, random_request(chance, count), tolerance)
            assert count < 1000 or len({result["score"] for result in results}) > 1


@pytest.mark.cuda
@pytest.mark.parametrize("case", slow_cases(["labels", "din", "mmoe", "target"], quick=["labels"]))
def test_rank_equals_score_on_cuda(case):
    fields, settings = CASES[case]
    train_ranker(*settings, fields=fields)
    chance = random.Random(case)
    with serving(*ON_CUDA) as server:
        server.says("on cuda")
        for count in (1, 35, 5):
            assert_ranks_as_it_scores(server, random_request(chance, count))
        assert "candidates[0]" in post(server, {"candidates": [{"age": "old"}]}, 400).text


def test_the_comparison_finds_a_context_that_is_not_overridden():
    train_ranker("model.type=wide_deep")
    request = {"context": {"user": "u1", "item": 1}, "candidates": [{"item": 2}]}
    with serving() as server:
        (result,) = assert_ranks_as_it_scores(server, request)
        for wrong in (request["context"], {"item": 2}):
            assert abs(scored(server, [wrong])[0][0] - result["score"]) > 1e-4


@pytest.mark.no_asan
@pytest.mark.parametrize("network", ["wide_deep", "din", "dcn2"])
def test_rank_equals_score_for_an_overfitted_model(network):
    """Its large weights magnify rounding."""
    settings = "train.epochs=6", "train.learning_rate=0.3", "model.embedding_dim=8"
    train_ranker(f"model.type={network}", *settings)
    chance = random.Random(network)
    with serving() as server:
        for _ in range(8):
            assert_ranks_as_it_scores(server, random_request(chance, 150))


def test_a_long_context_is_scored_in_several_batches():
    train_ranker("model.type=din", *CROSSES)
    context = {"seen": list(range(40)) * 25, "tags": ["t1", "t2"] * 50, "age": 30}
    request = {"context": context, "candidates": [{"item": i} for i in range(100)]}
    with serving() as server:
        assert_ranks_as_it_scores(server, request)


def test_top_ties_and_empty_requests():
    train_ranker("model.type=wide_deep")
    request = {"context": {"user": "u1"}, "candidates": [{"item": i % 5} for i in range(43)]}
    with serving() as server:
        everything = assert_ranks_as_it_scores(server, request)
        assert len({result["score"] for result in everything}) == 5
        for top, count in [(0, 0), (1, 1), (7.0, 7), (43, 43), (10**30, 43), (None, 43)]:
            assert rank(server, request | {"top": top}) == everything[:count]
        assert rank(server, {"candidates": []}) == rank(server, request | {"candidates": []}) == []
        assert order(server, request | {"candidates": [{}, {}, {}]}) == [0, 1, 2]
        alone = {"candidates": merged_records(request)}
        assert order(server, alone) == order(server, alone | {"context": None})
        assert order(server, alone) == [result["index"] for result in everything]
        assert (
            rank(server, "\ufeff".encode() + json.dumps(request, indent=2).encode()) == everything
        )


def test_nested_objects_merge_field_by_field():
    train_ranker("model.type=wide_deep", fields=FIELDS.replace("device", "page.kind"))
    request = {"context": {"page": {"slot": 1, "kind": "a"}}, "candidates": [{"page": {"slot": 2}}]}
    with serving() as server:
        (result,) = rank(server, request)
        assert [[result["score"]]] == scored(server, [{"page": {"slot": 2, "kind": "a"}}])


def test_ids_come_back_as_valid_json_of_the_same_type():
    train_ranker("model.type=linear")
    written = [
        "17",
        '"17"',
        "-1.5e+3",
        "007",
        "true",
        "null",
        '"a\\u0000\\n\\"\t<b>"',
        '"\xff"',
        "[]",
    ]
    expected = [17, "17", -1500, "007", "true", None, 'a\0\n"\t<b>', "\xff", None, "shared"]
    candidates = "".join(f'{{"key": {key}}},' for key in written) + "{}"
    body = f'{{"context": {{"item": 1, "key": "shared"}}, "candidates": [{candidates}]}}'
    with serving() as server:
        assert [result["id"] for result in rank(server, body.encode("latin-1"))] == expected


@pytest.mark.parametrize(("field", "ids"), [("id = category", {"id": 4}), ("", {})])
def test_without_the_role_id_only_a_field_named_id_comes_back(field, ids):
    train_ranker("model.type=linear", fields=FIELDS.replace("key = id", field))
    with serving() as server:
        (result,) = rank(server, {"candidates": [{"item": 1, "id": 4}]})
        assert result == {"index": 0, "score": result["score"]} | ids


GOOD = {"item": 1}
BAD_REQUESTS = [
    ("", "expected an object with context, candidates and top at byte 1"),
    ("[]", "expected an object"),
    ({}, 'has no "candidates"'),
    ({"candidates": [], "topk": 3}, 'the key "topk"'),
    ('{"candidates": [], "candidates": []}', '"candidates" twice'),
    ('{"candidates": []} {}', "expected the end of the request at byte 20"),
    ('{"candidates": [{"item": 1} {}]}', "expected a comma or ] at byte 29"),
    ('{"candidates": [{"item": 1}, {"item" 2}]}', "candidates[1]: not JSON: expected a colon"),
    ({"candidates": GOOD}, "candidates: it must be a list"),
    ({"candidates": [GOOD, GOOD, 7]}, "candidates[2]: it must be an object"),
    ({"candidates": [GOOD, {"age": "old"}]}, 'candidates[1]: field age: "old" is not a number'),
    ({"candidates": [GOOD, {"item": [1, 2]}]}, "candidates[1]: field item: it has several values"),
    ({"candidates": [GOOD, {"itme": 1}]}, "candidates[1]: none of its keys is listed"),
    ({"candidates": [GOOD, {}]}, "candidates[1]: none of its keys is listed"),
    ({"candidates": [GOOD], "context": []}, "context: it must be an object"),
    ({"candidates": [GOOD], "context": {"at": "noon"}}, 'context: field at: "noon"'),
    *(({"candidates": [], "top": top}, "top: it must be") for top in (-1, 1.5, "3", True, [])),
    ({"candidates": [{}] * 65537, "context": GOOD}, "up to 65536 candidates"),
    ({"candidates": [{}] * 5000, "context": {"seen": [1] * 5000}}, "send fewer candidates"),
]


def test_a_bad_request_is_refused_with_its_place_and_cause():
    train_ranker("model.type=linear")
    with serving() as server:
        for request, cause in BAD_REQUESTS:
            assert cause in post(server, request, 400).text
            assert order(server, {"candidates": [GOOD]}) == [0]
        assert len(rank(server, {"candidates": [{}] * 65536, "context": GOOD})) == 65536


@pytest.mark.parametrize("most", ["2", "40%"])
def test_bad_candidates_within_max_bad_are_skipped(most):
    train_ranker("model.type=wide_deep")
    bad = [{"key": 9, "item": 3, "age": "old", "tags": [{"a": "}"}]}, {"itme": 1}]
    candidates = [{"item": 1}, bad[0], {"item": 2, "key": 5}, bad[1], {"item": 4}]
    with serving(f"data.max_bad={most}") as server:
        answer = json.loads(post(server, {"candidates": candidates}).text)
        good = rank(server, {"candidates": candidates[::2]})
        assert answer["skipped"] == [1, 3]
        assert answer["results"] == [result | {"index": 2 * result["index"]} for result in good]
        assert "candidates[1]" in post(server, {"candidates": [*candidates, bad[0]]}, 400).text
        assert "not JSON" in post(server, '{"candidates": [{"age": "old", 5}, {}, {}]}', 400).text


def test_a_candidate_of_a_model_that_explodes_is_one_element():
    fields = "[data]\nexplode = items\n[fields]\nuser = category\n"
    fields += "items.id = category\nitems.click = label\n"
    items = [{"id": i, "click": i % 2} for i in range(4)]
    rows = write("rows", json_lines({"user": i % 3, "items": items} for i in range(50)))
    train(f"data.train={rows}", config=write("explode.conf", fields))
    candidates = [{"items": {"id": 0}}, {"items.id": 1}, {"items": [{"id": 2}]}]
    with serving() as server:
        results = rank(server, {"context": {"user": 1}, "candidates": candidates})
        scores = [score for (score,) in scored(server, [{"user": 1, "items": items[:3]}])]
        assert {r["index"]: r["score"] for r in results} == pytest.approx(dict(enumerate(scores)))
        refusal = post(server, {"candidates": [{"items": items}]}, 400).text
        assert "candidates[0]: data.explode makes 4 examples" in refusal


def test_a_text_model_refuses_to_rank():
    train_text("classify", "data.train=synth:12", "model.layers=1")
    with serving("job.device=cpu") as server:
        assert "only with click models" in post(server, {"candidates": [{"text": "a"}]}, 400).text


def test_the_token_the_encoding_the_headers_and_the_metrics():
    train_ranker("model.type=linear")
    request = {
        "context": {"user": "u1", "x": 1},
        "candidates": [{"key": "é", "y": 2}] * 3,
        "top": 1,
    }
    body = json.dumps(request, ensure_ascii=False).encode("utf-16")
    with serving("serve.token=sesame", "data.encoding=utf-16") as server:
        post(server, body, 401)
        post(server, body, 401, headers={"Authorization": "Bearer sesam"})
        reply = post(server, body, headers={"Authorization": "Bearer sesame"})
        assert json.loads(reply.text)["results"][0]["id"] == "é"
        assert (reply.headers["X-Model-Version"], reply.headers["X-Ignored-Values"]) == ("20", "4")
        counts = metrics_of(server.url)
        assert counts['pipeline_rank_requests_total{status="200"}'] == 1
        assert counts['pipeline_rank_requests_total{status="401"}'] == 2
        assert counts["pipeline_candidates_ranked_total"] == 3
        assert counts["pipeline_ranking_seconds_total"] > 0
        assert counts['pipeline_requests_total{status="200"}'] == 0


@pytest.mark.tsan
def test_rank_follows_deltas_and_bases():
    rows = [dict(zip(NAMES, row.split("\t"), strict=True)) for row in clicks(50).splitlines()]
    context = {name: rows[0][name] for name in NAMES[1::2]}
    candidates = [{name: row[name] for name in NAMES[2::2]} for row in rows]
    request, seen = {"context": context, "candidates": candidates}, []
    with serving(ready=False) as server:
        assert "no model yet" in post(server, request, 503).text
        for seed in (0, 10):
            publish_in_turns(2, "model.hidden=32", seed=seed)
            version = str(links()[-1])
            server.until(
                lambda version=version: (
                    fetch(server.url, "/rank", json.dumps(request)).headers["X-Model-Version"]
                    == version
                )
            )
            seen.append(assert_ranks_as_it_scores(server, request))
    assert seen[0] != seen[1]
