# frozen_string_literal: true

require "rspec/core/filter_manager"

module Cotenant
  # Follows RSpec.
  module RSpecExample
    NAMES = {}.compare_by_identity

    # It is kept, since an example without a description gets one as it runs.
    def cotenant_name
      NAMES[self] ||= begin
        groups = example_group.parent_groups.reverse.map { |group| cotenant_title(group, cotenant_siblings(group)) }
        titles = groups + [cotenant_title(self, example_group.examples)]
        "#{Cotenant.relative(metadata[:rerun_file_path])}::#{titles.join("/")}"
      end
    end

    def run(*)
      return super if Cotenant.running

      passed = nil
      Cotenant.follow(cotenant_name) { (passed = super).then { cotenant_result } }
      passed
    end

    # This is how a `before(:context)` that has failed reaches each example.
    def fail_with_exception(*)
      passed = nil
      Cotenant.follow(cotenant_name) { (passed = super).then { cotenant_result } }
      passed
    end

    private

    def run_before_example
      super.tap { Cotenant.mark(:body) }
    end

    def run_after_example
      Cotenant.mark(:teardown)
      super
    end

    def cotenant_siblings(group)
      group.top_level? ? RSpec.world.example_groups : group.superclass.children
    end

    # Namesakes in one file are numbered, or the second would be taken for a retry of the first.
    def cotenant_title(item, siblings)
      title_of = ->(other) { other.metadata.values_at(:description_args, :rerun_file_path) }
      earlier = siblings.select { |other| title_of.call(other) == title_of.call(item) }.index(item).to_i
      title = item.metadata[:description_args].empty? ? "example" : item.metadata[:description]
      earlier.zero? ? title : "#{title} ##{earlier + 1}"
    end

    def cotenant_result
      return Cotenant.failure(exception, File.expand_path(metadata[:rerun_file_path])) if exception

      { outcome: execution_result.status == :pending ? "skipped" : "passed" }
    end
  end

  # Leaves out the examples that cotenant has not asked for.
  module RSpecSelection
    def prune(examples)
      super.select { |example| Cotenant.wanted?(example.cotenant_name) }
    end
  end

  RSpec::Core::Example.prepend(RSpecExample)
  RSpec::Core::FilterManager.prepend(RSpecSelection)
end
