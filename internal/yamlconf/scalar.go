package yamlconf

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// variable matches ${NAME}, ${NAME:-default}, a shell's other forms such as
// ${NAME:?}, and the escape $${. Any other $ is text.
var variable = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)([-:?+=][^}]*)?\}`)

func expand(text string, env map[string]string) (string, error) {
	var err error
	text = variable.ReplaceAllStringFunc(text, func(match string) string {
		m := variable.FindStringSubmatch(match)
		if m[1] == "" {
			return "${"
		}
		if m[2] != "" && !strings.HasPrefix(m[2], ":-") {
			err = errors.New("a variable is written ${NAME} or ${NAME:-default}; write $${ for the text ${")
			return ""
		}
		value, set := env[m[1]]
		if !set {
			value, set = os.LookupEnv(m[1])
		}
		if fallback, ok := strings.CutPrefix(m[2], ":-"); ok && value == "" {
			return fallback
		}
		if !set {
			err = fmt.Errorf("the variable %s is not set; set it, or give a default as in ${%[1]s:-default}", m[1])
		}
		return value
	})
	return text, err
}

// setScalar goes by the field's type and not the value's spelling, so that
// "8", 8 and ${N} are the same number and a password of digits stays text.
func setScalar(v reflect.Value, text string, env map[string]string) error {
	text, err := expand(text, env)
	if err != nil {
		return err
	}
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	text = strings.ToLower(strings.TrimSpace(text))
	switch {
	case v.Type() == reflect.TypeFor[time.Duration]():
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		if err == nil {
			v.SetInt(int64(d))
			return nil
		}
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			return fmt.Errorf("%s has no unit; write %[1]ss or %[1]sms", text)
		}
		return fmt.Errorf("%.40q is not a duration; write it as in 500ms, 30s, 2m or 1h", text)
	case v.Kind() == reflect.Bool:
		switch text {
		case "true", "yes", "on":
			v.SetBool(true)
		case "false", "no", "off":
			v.SetBool(false)
		default:
			return fmt.Errorf("%.40q is neither true nor false", text)
		}
	case v.CanInt():
		n, err := ParseInt(text)
		if err != nil || v.OverflowInt(n) {
			return fmt.Errorf("%.40q is not a whole number in range; write digits alone, or a size such as 64MiB", text)
		}
		v.SetInt(n)
	default:
		return fmt.Errorf("a %s cannot be set from a file", v.Type())
	}
	return nil
}

var sizes = map[string]int64{"kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}

// ParseInt reads a whole number, or a size such as 64MiB.
func ParseInt(text string) (int64, error) {
	text = strings.ToLower(strings.ReplaceAll(text, "_", ""))
	for suffix, unit := range sizes {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
			return n * unit, err
		}
	}
	return strconv.ParseInt(text, 10, 64)
}
