package yamlconf

import "testing"

func TestOptionsGiveVariablesAndSkipKeys(t *testing.T) {
	t.Setenv("YAMLCONF_A", "outer")
	t.Setenv("YAMLCONF_B", "outer")
	var got struct {
		Text    string `yaml:"text"`
		Skipped int    `yaml:"skipped"`
	}
	options := Options{Env: map[string]string{"YAMLCONF_A": "own"}, Skip: func(path []string) bool { return path[0] == "skipped" }}
	_, err := DecodeWith(options, "f", []byte("text: ${YAMLCONF_A} ${YAMLCONF_B}\nskipped: ${YAMLCONF_UNSET}"), &got)
	if err != nil || got.Text != "own outer" {
		t.Errorf("got %+v, %v", got, err)
	}
}
