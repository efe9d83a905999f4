// Evaluates a config's process scope by the rules in Nextflow's manual: nextflow_config.groovy CONFIG NAMES.json
// For each name, it prints what every selector that matches it sets, by attempt and by exit status.
import groovy.json.JsonOutput
import groovy.json.JsonSlurper

[MB: 1L << 20, GB: 1L << 30, h: 3600L].each { unit, size -> Integer.metaClass."get${unit.capitalize()}" = { -> delegate * size } }
Integer.metaClass.getMin = { -> delegate * 60L }

// Groovy reads `withName: 'X' { ... }` as a label, and a call of a method named X.
class Scope {
    Map<String, Map> selectors = [:]

    def invokeMethod(String pattern, Object arguments) {
        Closure body = arguments[0]
        body.delegate = selectors[pattern] = [:]
        body.resolveStrategy = Closure.DELEGATE_ONLY
        body()
    }
}

def scope = new Scope()
def process = { Closure body -> body.delegate = scope; body.resolveStrategy = Closure.DELEGATE_ONLY; body() }
new GroovyShell(new Binding(process: process)).evaluate(new File(args[0]).getText('UTF-8'))

def value = { setting, Map task ->
    if (!(setting instanceof Closure)) return setting
    def own = setting.rehydrate([task: task], null, null)
    own.resolveStrategy = Closure.DELEGATE_ONLY
    own()
}
println JsonOutput.toJson(new JsonSlurper().parse(new File(args[1]), 'UTF-8').collect { name ->
    scope.selectors.findAll { pattern, _ -> pattern.startsWith('!') ? !(name ==~ pattern.substring(1)) : name ==~ pattern }.collect { _, settings ->
        settings.collectEntries { key, setting ->
            [key, key == 'errorStrategy' ? [1, 137, 140].collect { value(setting, [exitStatus: it]) } : (1..5).collect { value(setting, [attempt: it]) }]
        }
    }
})
