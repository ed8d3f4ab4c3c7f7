import json

import pytest

import eggfuse


def test_text_runs_to_its_end_or_its_limit(counter):
    assert eggfuse.generate(counter, "one", temperature=0).split() == ["two", "three"]
    assert list(eggfuse.Generator(counter).stream("one", temperature=0, max_tokens=1)) == [" two"]


def test_the_chat_template_applies_unless_the_prompt_is_raw(counter):
    (counter / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": "{{ messages[0].content }} two"})
    )
    generator = eggfuse.Generator(counter)
    assert generator.generate([{"role": "user", "content": "one"}], temperature=0) == "three"
    assert generator.generate("one", temperature=0) == "three"
    assert generator.generate("one", raw=True, temperature=0).split() == ["two", "three"]
    with pytest.raises(ValueError, match="16"):
        generator.generate("one " * 20)


def test_stops_variables_and_the_models_own_sampling(counter):
    template = "{{ messages[0].content }}{{ ' two' if skip }}"
    (counter / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    (counter / "generation_config.json").write_text(json.dumps({"max_new_tokens": 1}))
    generator = eggfuse.Generator(counter)
    assert generator.generate("one", temperature=0, stop="o th") == "tw"
    assert generator.generate("one", temperature=0, template_variables={"skip": True}) == "three"
    assert generator.generate("one", recommended_sampling=True) == "two"
    with pytest.raises(ValueError, match="min-p"):
        generator.generate("one", min_p=2)
